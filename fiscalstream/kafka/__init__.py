"""What every Kafka client of the product shares: connections, topics, records and sending."""
