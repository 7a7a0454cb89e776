"""What the agent does with each record of the deliveries topic."""
