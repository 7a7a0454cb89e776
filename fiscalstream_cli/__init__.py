"""The `fiscalstream` command, and the local Kafka."""
