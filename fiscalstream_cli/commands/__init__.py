"""One module for each group of commands. They import the services only when run, to start quickly."""
