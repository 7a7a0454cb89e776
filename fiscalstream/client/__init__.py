"""What other systems use: subscriptions to the public topics, and look-ups on the query API."""
