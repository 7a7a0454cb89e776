"""A month's books and its rows for export, put together from all partitions by the rules in `lifecycle.books`."""

import re
from collections.abc import AsyncIterator, Callable
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import orjson

from fiscalstream.errors import BadRequestError
from fiscalstream.filters import MONTH, BookFilters, IssuerFilters
from fiscalstream.lifecycle import files, ranges
from fiscalstream.lifecycle.books import DENIED, NO_NUMBER, BookId, MonthSummary, Sighting, used_keys
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.lifecycle.keys import in_document
from streams.queries import cursors, issuers
from streams.queries.queries import Listing
from streams.queries.router import Views

_NAMES = ("subject", "app", "kind", "company_id", "id", "version", "updated_at")


class StoredBook(NamedTuple):
    id: BookId
    names: list[str]  # under which it is stored
    low: int  # the month's numbers lie between these two
    high: int
    has_voids: bool


async def summaries(router: Views, month: str, wanted: BookFilters) -> Listing:
    """Items in the shape of `fiscalstream.models.Book`."""
    items: list[str] = []
    (last,) = cursors.read("books", wanted.cursor, str) or [""]
    async for book in stored_books(router, month, wanted, after=last):
        if len(items) == wanted.limit:
            return Listing(items, cursors.write("books", [last]))
        summary, _ = await summary_of(router, book, month)
        if not summary.is_empty:
            items.append(orjson.dumps(as_book(book, summary)).decode())
        last = book.id.name
    return Listing(items, None)


async def rows(router: Views, month: str, wanted: IssuerFilters) -> AsyncIterator[list[State]]:
    """One document for each access key that used up a number, in the order of the books, a page at a time."""
    async for book in stored_books(router, month, wanted):
        async for page in numbers_of(router, book, "numbers", documents_of=month):
            yield [row(book.id, one) for number in page for one in used_keys(number) if one.month == month]


async def voids(router: Views, month: str, wanted: IssuerFilters) -> AsyncIterator[State]:
    """Each range with a number that the month's books list as voided: as the view gives it, and its `app`."""
    async for book in stored_books(router, month, wanted):
        if book.has_voids:
            summary, found = await summary_of(router, book, month)
            for void in found:
                if ranges.within(summary.voided, void["first"], void["last"]):
                    yield {"app": book.id.app} | void


async def stored_books(router: Views, month: str, wanted: IssuerFilters, after: str = "") -> AsyncIterator[StoredBook]:
    """A series with no result may be a supplier's. It is left out, unless it was imported and its issuer is ours."""
    if not re.fullmatch(MONTH, month):
        raise BadRequestError("the month must be written as YYYY-MM, such as 2026-12")
    aliases = await issuers.aliases(router)
    found, ours = aliases.books_of(month), {(app, issuer) for app, issuer in await router.collect("own_issuers")}
    async for page in router.pages("books", [after], month=month, app=wanted.app, issuer=wanted.issuer_tax_id):
        found.update(name for (name,), _ in page)
    for name in sorted(found):
        book, names = BookId.named(name), aliases.names_of(name)
        if name > after and wanted.app in (None, book.app) and wanted.issuer_tax_id in (None, book.issuer):
            bounds = await router.collect("month_bounds", names=names, month=month)
            columns = ([n for n in column if n is not None] for column in zip(*bounds, strict=True))
            lows, highs, own, imported, has_voids = columns
            if any(own) or (any(imported + has_voids) and (book.app, book.issuer) in ours):
                yield StoredBook(book, names, min(lows, default=0), max(highs, default=NO_NUMBER), any(has_voids))


async def numbers_of(router: Views, book: StoredBook, view: str, **of: Any) -> AsyncIterator[list[list[Sighting]]]:
    """Pages of numbers, each with all its entries. Only those with no number may be split between pages."""
    unfinished: list[Sighting] = []
    async for page in router.pages(view, None, names=book.names, low=book.low, high=book.high, **of):
        found = unfinished + [Sighting._make((*position, more)) for position, more in page]
        numbers = [list(group) for _, group in groupby(found, attrgetter("number"))]
        unfinished = numbers.pop() if numbers[-1][0].number != NO_NUMBER else []  # it may go on in the next page
        yield numbers
    if unfinished:
        yield [unfinished]


async def summary_of(
    router: Views, book: StoredBook, month: str, on_used: Callable[[Sighting], None] | None = None
) -> tuple[MonthSummary, list[State]]:
    """With the voided ranges that may concern it. `on_used` gets each key that it counts, with its XML's contents."""
    before = await router.collect("number_before", names=book.names, number=book.low)
    summary = MonthSummary(month, book.id.has_gaps, max(before, default=None))
    view, of = ("numbers_with_contents", {}) if on_used else ("numbers", {"documents_of": None})
    async for page in numbers_of(router, book, view, **of):
        for number in page:
            summary.add(number)
            if on_used:
                for one in used_keys(number):
                    if one.month == month:
                        on_used(one)
    if not book.has_voids:
        return summary, []
    found = await router.collect("voids", names=book.names, low=max(before, default=0), high=book.high, month=month)
    known = await router.collect("number_bounds", names=book.names)
    summary.void(
        ranges.union((void["first"], void["last"]) for _, void in found),
        ranges.union((void["first"], void["last"]) for is_of_month, void in found if is_of_month),
        [[min(known), max(known)]] if known else [],
    )
    ranked = sorted((void for _, void in found), key=_merit)
    best = {(void["first"], void["last"]): void for void in ranked}
    return summary, [best[numbers] for numbers in sorted(best)]


def _merit(void: State) -> tuple[int, str, str]:
    """Of two voids of one range, that with the better XML is shown."""
    return files.trust(void["signature"]), void["sha256"] or "", void["action"] or ""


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
    """For a key that the document does not show: the document's names, and what is known of that key."""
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
