"""What each page asks of the views. Its template has the same name."""
