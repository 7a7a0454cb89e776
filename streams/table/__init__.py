"""The table: its rows, and the SQLite store that caches and indexes them."""
