"""Queries on one partition's store, through a read-only connection.

A list view yields (position, item) in ascending position. A position is a list of numbers and text
that is the same on every worker, which lets partitions be merged and a cursor outlive a failover.
A set view gives a short list of rows, and those of all partitions are put together in no order.
A caller with a scope gets those of `scoped.py` instead.
"""

from collections.abc import Callable, Iterable
from typing import Any

from streams.queries.views import actions, attention, books, documents, events, feed, imports, keys
from streams.queries.views.base import Entries

# Workers ask each other by these names.
LISTS: dict[str, Callable[..., Entries]] = {
    "documents": documents.documents,
    "documents_updated": documents.documents_updated,
    "history": events.history,
    "notices": events.notices,
    "dead_letters": events.dead_letters,
    "attention": attention.attention,
    "actions": actions.actions,
    "books": books.books,
    "numbers": books.numbers,
    "numbers_with_contents": books.numbers_with_contents,
}
SETS: dict[str, Callable[..., Iterable[Any]]] = {
    "actions_by": actions.actions_by,
    "attention_counts": attention.attention_counts,
    "batches": imports.batches,
    "block_ahead": books.block_ahead,
    "books_of": books.books_of,
    "books_without_issuer": books.books_without_issuer,
    "clashes": attention.clashes,
    "companies_of": books.companies_of,
    "companies_of_any": books.companies_of_any,
    "emails": events.emails,
    "failed_emails": attention.failed_emails,
    "holders": books.holders,
    "holds": actions.holds,
    "issuer_names": books.issuer_names,
    "issuers_of": books.issuers_of,
    "key_statuses": keys.key_statuses,
    "known_keys": keys.known_keys,
    "month_bounds": books.month_bounds,
    "number_before": books.number_before,
    "number_blocks": books.number_blocks,
    "number_bounds": books.number_bounds,
    "number_uses": books.number_uses,
    "own_issuers": imports.own_issuers,
    "recorded_voids": actions.recorded_voids,
    "rejections": attention.rejections,
    "totals": feed.totals,
    "voided_ranges": actions.voided_ranges,
    "voids": imports.voids,
}
