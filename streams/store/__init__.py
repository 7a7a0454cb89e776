"""The table's rows, their format, and the SQLite files that cache and index them."""
