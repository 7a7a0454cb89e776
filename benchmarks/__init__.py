"""Fiscalstream measured beside its peers, on real Kafka. docs/performance.md has the method and the figures."""
