"""A batch of deliveries in, rows and outputs out."""
