"""One worker's share of each list: queries on a read-only connection, for the partitions that it owns.

A list view yields (position, item) in ascending position. A position is a list of numbers and text
that is the same on every worker, which lets shares be merged and a cursor outlive a failover.
"""

from collections.abc import Callable
from typing import Any

from streams.views.local import attention, books, documents, events, feed
from streams.views.local.share import Entries, Position, Share

__all__ = ["LISTS", "SUMMARIES", "Position", "Share"]

# Workers ask each other by these names, so during an upgrade two releases have to agree on them.
LISTS: dict[str, Callable[..., Entries]] = {
    "documents": documents.documents,
    "documents_updated": documents.documents_updated,
    "history": events.history,
    "notices": events.notices,
    "dead_letters": events.dead_letters,
    "attention": attention.attention,
    "books": books.books,
    "numbers": books.numbers,
    "used_numbers": books.used_numbers,
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    "attention_counts": attention.attention_counts,
    "is_own_book": books.is_own_book,
    "number_before": books.number_before,
    "totals": feed.totals,
}
