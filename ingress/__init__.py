"""The webhook receiver, its spool and its quarantine."""
