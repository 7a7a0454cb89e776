"""What it takes to close a month: each book's amounts, the cause of each unused number, and the keys behind a count."""

from collections.abc import Iterator, Sequence
from typing import Literal

import orjson

from fiscalstream.filters import BookFilters, BookKeyFilters
from fiscalstream.lifecycle import deadlines, ranges
from fiscalstream.lifecycle.books import BookId, MonthSummary, Sighting, used_keys
from fiscalstream.lifecycle.fields import State
from fiscalstream.models import Book, Record, Time
from fiscalstream.tffiscal.access_key import without_leading_zeros
from fiscalstream.times import from_millis
from streams.queries import books as months
from streams.queries import cursors
from streams.queries.queries import Listing
from streams.queries.router import Views
from streams.queries.stored_books import numbers_of, stored_books
from streams.queries.summaries import Amounts, summary_of
from streams.queries.views.base import as_json

_DOCUMENTS_AT_ONCE = 1000


class Unused(Record):
    first: int
    last: int
    cause: Literal["never_seen", "rejected", "doubtful", "voided"]
    subjects: Sequence[str] = ()
    """The documents that were rejected under it."""
    protocol: str | None = None
    action: str | None = None
    """The id of the action that recorded the void."""
    batch: str | None = None
    """Or else the import that brought it."""


class BookDetail(Book):
    totals: dict[str, str]
    """By direction, the sum over the valid keys whose XML is held."""
    without_xml: int
    unused: list[Unused]
    void_by: Time | None


async def books(router: Views, month: str, wanted: BookFilters) -> tuple[list[BookDetail], str | None]:
    """The books that `books.summaries` lists, and the cursor of the next page."""
    found: list[BookDetail] = []
    (last,) = cursors.read("books", wanted.cursor, str) or [""]
    async for book in stored_books(router, month, wanted, after=last):
        if len(found) == wanted.limit:
            return found, cursors.write("books", [last])
        amounts = Amounts()
        summary, voids = await summary_of(router, book, month, amounts)
        if not summary.is_empty:
            due = deadlines.to_void(book.id.kind, month) if book.id.has_gaps else None
            unused = [*await _not_voided(router, summary), *_voided(summary, voids)]
            detail = {
                "totals": {direction: str(total) for direction, total in amounts.by_direction.items()},
                "without_xml": amounts.without_xml,
                "unused": sorted(unused, key=lambda one: one.first),
                "void_by": due and from_millis(due),
            }
            found.append(BookDetail.model_validate(months.as_book(book, summary) | detail))
        last = book.id.name
    return found, None


async def keys(router: Views, month: str, wanted: BookKeyFilters) -> Listing:
    """The rows of `books.rows` that match, as JSON. They are the very keys that a book counts."""
    after = cursors.read("book_keys", wanted.cursor, str, int, str, int)
    found: list[tuple[BookId, Sighting]] = []
    async for book in stored_books(router, month, wanted):
        if not _is_wanted(book.id, wanted) or (after and book.id.name < after[0]):
            continue
        low = max(book.low, after[1]) if after and book.id.name == after[0] else book.low
        async for page in numbers_of(router, book._replace(low=low), "numbers_with_contents"):
            used = (one for number in page for one in used_keys(number) if _counts(one, month, wanted))
            found += [(book.id, one) for one in used if not after or _position(book.id, one) > after]
            if len(found) > wanted.limit:
                found = sorted(found, key=lambda pair: _position(*pair))[: wanted.limit]
                return Listing(await _rows(router, found), cursors.write("book_keys", _position(*found[-1])))
    return Listing(await _rows(router, found), None)


def _is_wanted(book: BookId, wanted: BookKeyFilters) -> bool:
    series = wanted.series and without_leading_zeros(wanted.series)
    is_of_kind = wanted.kind in (None, book.kind) and wanted.company_id in (None, book.company_id)
    return is_of_kind and wanted.state in (None, book.state or "-") and series in (None, book.series or "-")


def _counts(one: Sighting, month: str, wanted: BookKeyFilters) -> bool:
    has_status = wanted.status is None or one.status in wanted.status
    return one.month == month and has_status and not (wanted.without_xml and one.more)


def _position(book: BookId, one: Sighting) -> list[object]:
    return [book.name, one.number, one.key, one.holder]


async def _rows(router: Views, found: list[tuple[BookId, Sighting]]) -> list[str]:
    """A document that has been merged or withdrawn meanwhile is left out."""
    held = dict(await router.collect("holders", seqs=[one.holder for _, one in found])) if found else {}
    return [as_json(months.row(book, one._replace(more=held[one.holder]))) for book, one in found if one.holder in held]


async def _not_voided(router: Views, summary: MonthSummary) -> list[Unused]:
    tried = ranges.union((number, number) for number in summary.tried)
    found = [Unused(first=first, last=last, cause="never_seen") for first, last in ranges.without(summary.gaps, tried)]
    causes = dict.fromkeys(_each(ranges.common(summary.gaps, tried)), "rejected")
    causes |= dict.fromkeys(_each(summary.doubtful), "doubtful")
    seqs, names = sorted({seq for number in causes for seq in summary.tried[number]}), dict[int, str]()
    for start in range(0, len(seqs), _DOCUMENTS_AT_ONCE):
        held = await router.collect("holders", seqs=seqs[start : start + _DOCUMENTS_AT_ONCE])
        names |= {seq: orjson.loads(document)["subject"] for seq, document in held}
    for number, cause in causes.items():
        named = sorted(names[seq] for seq in summary.tried[number] if seq in names)
        found.append(Unused.model_validate({"first": number, "last": number, "cause": cause, "subjects": named}))
    return found


def _voided(summary: MonthSummary, voids: list[State]) -> Iterator[Unused]:
    for void in voids:
        about = {name: void[name] for name in ("protocol", "action", "batch")}
        for first, last in ranges.within(summary.voided, void["first"], void["last"]):
            yield Unused(first=first, last=last, cause="voided", **about)


def _each(numbers: ranges.Ranges) -> Iterator[int]:
    return (number for first, last in numbers for number in range(first, last + 1))
