"""A month's books and its rows for export, put together from all partitions by the rules in `lifecycle.books`."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import orjson

from fiscalstream.filters import BookFilters, IssuerFilters
from fiscalstream.lifecycle import ranges
from fiscalstream.lifecycle.blocks import MonthSummary
from fiscalstream.lifecycle.books import DENIED, NO_NUMBER, BookId, Sighting, used_keys
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.lifecycle.keys import in_document
from streams.queries import cursors
from streams.queries.queries import Listing
from streams.queries.router import Views
from streams.queries.stored_books import StoredBook, numbers_of, stored_books
from streams.queries.summaries import summary_of
from streams.queries.views.base import as_json

_ROWS_PER_TURN = 64  # then it yields to the event loop, so that an export delays deliveries by 1 or 2 ms a turn
_NAMES = ("subject", "app", "kind", "company_id", "id", "version", "updated_at")


async def summaries(router: Views, month: str, wanted: BookFilters) -> Listing:
    """Items in the shape of `fiscalstream.models.Book`."""
    found, cursor = await page_of_summaries(router, month, wanted)
    return Listing([as_json(as_book(book, summary)) for book, summary, _ in found], cursor)


async def page_of_summaries(
    router: Views, month: str, wanted: BookFilters
) -> tuple[list[tuple[StoredBook, MonthSummary, list[State]]], str | None]:
    """A page of the month's books, each with its summary and its voids, and the cursor of the next page."""
    found: list[tuple[StoredBook, MonthSummary, list[State]]] = []
    (last,) = cursors.read("books", wanted.cursor, str) or [""]
    async for book in stored_books(router, month, wanted, after=last):
        if len(found) == wanted.limit:
            return found, cursors.write("books", [last])
        summary, voids = await summary_of(router, book, month)
        if not summary.is_empty:
            found.append((book, summary, voids))
        last = book.id.name
    return found, None


async def rows(router: Views, month: str, wanted: IssuerFilters) -> AsyncIterator[list[State]]:
    """One document for each access key that used up a number, in the order of the books, a few at a time."""
    async for book in stored_books(router, month, wanted):
        async for page in numbers_of(router, book, "numbers", documents_of=month):
            used = [one for number in page for one in used_keys(number) if one.month == month]
            for start in range(0, len(used), _ROWS_PER_TURN):
                yield [row(book.id, one) for one in used[start : start + _ROWS_PER_TURN]]
                await asyncio.sleep(0)


async def voids(router: Views, month: str, wanted: IssuerFilters) -> AsyncIterator[State]:
    """Each void that covers a number of the month's books: the row of the view `voids`, and its `app`."""
    async for book in stored_books(router, month, wanted):
        if book.has_voids:
            summary, found = await summary_of(router, book, month)
            for void in found:
                if ranges.within(summary.voided, void["first"], void["last"]):
                    yield {"app": book.id.app} | void


def as_book(book: StoredBook, summary: MonthSummary) -> dict[str, Any]:
    return {
        "app": book.id.app,
        "issuer_tax_id": None if book.id.company_id else book.id.issuer,
        "company_id": book.id.company_id,
        "kind": book.id.kind,
        "state": book.id.state or None,
        "series": book.id.series or None,
        "first": summary.first,
        "last": summary.last,
        "counts": dict(sorted(summary.counts.items())),
        "gaps": summary.gaps,
        "doubtful": summary.doubtful,
        "voided": summary.voided,
    }


def row(book: BookId, one: Sighting) -> State:
    """The document itself, if it shows this key.

    Otherwise a blank document, with its identity and what is known of the key.
    """
    document: State = orjson.loads(one.more)
    is_shown = document["access_key"] == one.key if one.key else one.standing != DENIED
    if is_shown:
        return document
    number = None if one.number == NO_NUMBER else str(one.number)
    known = {"access_key": one.key or None, "number": number, "series": book.series or None, "status": one.status}
    known |= next((other for other in document["other_keys"] if other["access_key"] == one.key), {})
    issuer, answer = None if book.company_id else book.issuer, in_document(document, one.key) or {}
    about = {"issuer_tax_id": issuer, "month": one.month, "clearance": "hold", "flags": answer.get("flags")}
    return BLANK | {name: document[name] for name in _NAMES} | known | about
