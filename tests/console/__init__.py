"""The tests of the console share one installation."""
