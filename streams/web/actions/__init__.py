"""Taking and undoing actions, for the API and the console alike."""
