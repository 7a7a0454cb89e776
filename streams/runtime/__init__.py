"""The Faust app: its poll loop, its group, and restoring and following the table."""
