"""Everything that reaches into Faust or aiokafka. Each override names the fault that it mends."""
