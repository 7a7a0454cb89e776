"""One trustworthy status per Brazilian fiscal document."""
