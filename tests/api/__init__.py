"""A package, so that its modules can share one cluster that stops when they are done."""
