"""Copying an installation from Kafka to storage, and back. docs/backup.md describes the format."""
