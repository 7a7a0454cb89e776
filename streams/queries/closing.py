"""What it takes to close a month: each book's amounts, the cause of each unused number, and the keys behind a count."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from operator import attrgetter
from typing import Literal, NamedTuple

import orjson

from fiscalstream.filters import BookFilters, BookKeyFilters
from fiscalstream.lifecycle import deadlines, ranges
from fiscalstream.lifecycle.blocks import MonthSummary
from fiscalstream.lifecycle.books import BookId, Sighting, used_keys
from fiscalstream.lifecycle.fields import State
from fiscalstream.models import Book, Record, Time
from fiscalstream.tffiscal.access_key import without_leading_zeros
from fiscalstream.times import from_millis
from streams.queries import books as months
from streams.queries import cursors
from streams.queries.queries import Listing
from streams.queries.router import Views
from streams.queries.stored_books import StoredBook, numbers_of, stored_books
from streams.queries.views.base import as_json

_DOCUMENTS_AT_ONCE = 1000
_MOST_UNUSED, _LEAST_UNUSED = 100, 10  # ranges shown: the most for all books together, and the least for each book
_Cause = Literal["never_seen", "rejected", "doubtful", "voided"]


class Unused(Record):
    first: int
    last: int
    cause: _Cause
    subjects: Sequence[str] = ()
    """The documents that were rejected under it."""
    protocol: str | None = None
    action: str | None = None
    """The id of the action that recorded the void."""
    batch: str | None = None
    """Or else the import that brought it."""


class _Range(NamedTuple):
    """An `Unused`, before it is known to be shown."""

    first: int
    last: int
    cause: _Cause
    void: State | None = None

    def as_unused(self, subjects: Sequence[str]) -> Unused:
        void, names = self.void, ("protocol", "action", "batch")
        about = {name: void[name] for name in names} if void else {"subjects": subjects}
        return Unused(first=self.first, last=self.last, cause=self.cause, **about)


class BookDetail(Book):
    totals: dict[str, str]
    """By direction, the sum over the valid keys whose XML is held."""
    without_xml: int
    unused: list[Unused]
    """The first ranges. If not all fit, the voided ones are left out."""
    more_unused: int
    void_by: Time | None


async def books(router: Views, month: str, wanted: BookFilters) -> tuple[list[BookDetail], str | None]:
    """The books that `books.summaries` lists, and the cursor of the next page."""
    found, cursor = await months.page_of_summaries(router, month, wanted)
    with_unused = sum(bool(summary.gaps or summary.doubtful or summary.voided) for _, summary, _ in found)
    most, details = max(_LEAST_UNUSED, _MOST_UNUSED // max(with_unused, 1)), []
    for book, summary, voids in found:
        due = deadlines.to_void(book.id.kind, month) if book.id.has_gaps else None
        unused, more_unused = await _unused(router, book, summary, voids, most)
        detail = {
            "totals": {direction: str(total) for direction, total in summary.amounts.items()},
            "without_xml": summary.without_xml,
            "unused": unused,
            "more_unused": more_unused,
            "void_by": due and from_millis(due),
        }
        details.append(BookDetail.model_validate(months.as_book(book, summary) | detail))
    return details, cursor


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


async def _unused(
    router: Views, book: StoredBook, summary: MonthSummary, voids: list[State], most: int
) -> tuple[list[Unused], int]:
    """The ranges to show, and how many more there are. Each rejected number is listed alone, with its documents."""
    rejected = ranges.without(summary.rejected, summary.voided)
    never_seen = ranges.without(summary.gaps, rejected)
    found = [_Range(first, last, "never_seen") for first, last in never_seen[:most]]
    found += [_Range(number, number, "rejected") for number in islice(ranges.each(rejected), most)]
    found += [_Range(number, number, "doubtful") for number in islice(ranges.each(summary.doubtful), most)]
    voided = [
        _Range(first, last, "voided", void)
        for void in voids
        for first, last in ranges.within(summary.voided, void["first"], void["last"])
    ]
    total = len(never_seen) + ranges.count(rejected + summary.doubtful) + len(voided)
    shown = sorted(found + voided if total <= most else found or voided, key=attrgetter("first"))[:most]
    tried = [one.first for one in shown if one.cause in ("rejected", "doubtful")]
    subjects = await _subjects_under(router, book, tried)
    return [one.as_unused(subjects[one.first]) for one in shown], total - len(shown)


async def _subjects_under(router: Views, book: StoredBook, numbers: list[int]) -> defaultdict[int, Sequence[str]]:
    holders: dict[int, set[int]] = {}
    if numbers:
        async for page in numbers_of(router, book, "numbers_with_contents", only=numbers):
            holders |= {entries[0].number: {one.holder for one in entries} for entries in page}
    seqs, names = sorted(set().union(*holders.values())), dict[int, str]()
    for start in range(0, len(seqs), _DOCUMENTS_AT_ONCE):
        held = await router.collect("holders", seqs=seqs[start : start + _DOCUMENTS_AT_ONCE])
        names |= {seq: orjson.loads(document)["subject"] for seq, document in held}
    return defaultdict(tuple, {n: sorted(names[seq] for seq in its if seq in names) for n, its in holders.items()})
