"""A month's books and its rows for export, put together from all partitions by the rules in `lifecycle.books`."""

import re
from collections.abc import AsyncIterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from fiscalstream.errors import BadRequestError
from fiscalstream.filters import MONTH, BookFilters, IssuerFilters
from fiscalstream.lifecycle.books import DENIED, NO_NUMBER, BookId, MonthSummary, Sighting, used_keys
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.lifecycle.keys import in_document
from streams.queries import cursors, issuers
from streams.queries.queries import Listing
from streams.queries.router import Router

_NAMES = ("subject", "app", "kind", "company_id", "id", "version", "updated_at")


class _Book(NamedTuple):
    id: BookId
    names: list[str]  # under which it is stored
    low: int  # the month's numbers lie between these two
    high: int


async def summaries(router: Router, month: str, wanted: BookFilters) -> Listing:
    """Items in the shape of `fiscalstream.models.Book`."""
    items: list[str] = []
    (last,) = cursors.read("books", wanted.cursor, str) or [""]
    async for book in _books(router, month, wanted, after=last):
        if len(items) == wanted.limit:
            return Listing(items, cursors.write("books", [last]))
        if summary := await _summary(router, book, month):
            items.append(orjson.dumps(summary).decode())
        last = book.id.name
    return Listing(items, None)


async def rows(router: Router, month: str, wanted: IssuerFilters) -> AsyncIterator[list[State]]:
    """One document for each access key that used up a number, in the order of the books, a page at a time."""
    async for book in _books(router, month, wanted):
        async for page in _numbers(router, book, documents_of=month):
            yield [_row(book.id, one) for number in page for one in used_keys(number) if one.month == month]


async def _books(router: Router, month: str, wanted: IssuerFilters, after: str = "") -> AsyncIterator[_Book]:
    """A series that only key-only documents tell of may be a supplier's, and is left out."""
    if not re.fullmatch(MONTH, month):
        raise BadRequestError("the month must be written as YYYY-MM, such as 2026-12")
    aliases = await issuers.aliases(router)
    found = aliases.books_of(month)
    async for page in router.pages("books", [after], month=month, app=wanted.app, issuer=wanted.issuer_tax_id):
        found.update(name for (name,), _ in page)
    for name in sorted(found):
        book, names = BookId.named(name), aliases.names_of(name)
        if name > after and wanted.app in (None, book.app) and wanted.issuer_tax_id in (None, book.issuer):
            bounds = await router.collect("month_bounds", names=names, month=month)
            lows, highs, own = ([n for n in column if n is not None] for column in zip(*bounds, strict=True))
            if any(own):
                yield _Book(book, names, min(lows), max(highs))


async def _numbers(router: Router, book: _Book, documents_of: str | None) -> AsyncIterator[list[list[Sighting]]]:
    """Pages of numbers, each with all its entries. Only those with no number may be split between pages."""
    unfinished: list[Sighting] = []
    of = {"names": book.names, "low": book.low, "high": book.high, "documents_of": documents_of}
    async for page in router.pages("numbers", None, **of):
        found = unfinished + [Sighting._make((*position, document)) for position, document in page]
        numbers = [list(group) for _, group in groupby(found, attrgetter("number"))]
        unfinished = numbers.pop() if numbers[-1][0].number != NO_NUMBER else []  # it may go on in the next page
        yield numbers
    if unfinished:
        yield [unfinished]


async def _summary(router: Router, book: _Book, month: str) -> dict[str, Any] | None:
    before = await router.collect("number_before", names=book.names, number=book.low)
    summary = MonthSummary(month, book.id.has_gaps, max(before, default=None))
    async for page in _numbers(router, book, documents_of=None):
        for number in page:
            summary.add(number)
    if not (summary.counts or summary.gaps or summary.doubtful):
        return None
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
    }


def _row(book: BookId, one: Sighting) -> State:
    """For a key that the document does not show: the document's names, and what is known of that key."""
    document: State = orjson.loads(one.document or "")
    is_shown = document["access_key"] == one.key if one.key else one.standing != DENIED
    if is_shown:
        return document
    number = None if one.number == NO_NUMBER else str(one.number)
    known = {"access_key": one.key or None, "number": number, "series": book.series or None, "status": one.status}
    known |= next((other for other in document["other_keys"] if other["access_key"] == one.key), {})
    issuer, answer = None if book.company_id else book.issuer, in_document(document, one.key) or {}
    about = {"issuer_tax_id": issuer, "month": one.month, "clearance": "hold", "flags": answer.get("flags")}
    return BLANK | {name: document[name] for name in _NAMES} | known | about
