"""The worker: a Faust app with one agent, one table, and the views over that table."""
