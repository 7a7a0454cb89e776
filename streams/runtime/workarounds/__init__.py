"""Workarounds for Faust and aiokafka. Each override names the fault that it works around."""
