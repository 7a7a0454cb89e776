"""The read-only console: server-rendered pages over the same views as the query API."""
