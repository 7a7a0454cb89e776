"""What TF Fiscal sends, and how to read it."""
