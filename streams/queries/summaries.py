"""Summing up one book's month.

Nearly every number is used by one key, and nothing else about it matters. So the partitions send bare numbers, and are
asked for the entries only of those that the rules have to look at.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, compress
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from fiscalstream.lifecycle import files, ranges
from fiscalstream.lifecycle.books import NO_NUMBER, UNUSED, MonthSummary, Sighting, status_of, used_keys
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.totals import VALID
from streams.queries.router import Views
from streams.queries.stored_books import StoredBook, numbers_of

_WINDOW = 10_000  # entries from each partition at a time


class Amounts:
    """Of the keys that a month counts."""

    def __init__(self) -> None:
        self.by_direction: defaultdict[str, Decimal] = defaultdict(Decimal)  # of the valid ones whose XML is held
        self.without_xml = 0

    def add(self, status: str, directions: Sequence[str | None], totals: Sequence[str | None]) -> None:
        """A key whose XML is not held has no direction."""
        self.without_xml += directions.count(None)
        for direction in filter(None, set(directions)) if status in VALID else ():
            if amounts := [total for its, total in zip(directions, totals, strict=True) if total and its == direction]:
                self.by_direction[direction] += sum(map(Decimal, amounts))


class _Group(NamedTuple):
    """As `views.books.number_groups` gives it."""

    is_of_month: bool
    standing: str
    numbers: list[int]
    contents: list[list[str | None]]  # directions and totals, if asked for


async def summary_of(
    router: Views, book: StoredBook, month: str, amounts: Amounts | None = None
) -> tuple[MonthSummary, list[State]]:
    """With the voided ranges that may concern it. `amounts` is given each key that it counts."""
    before = await router.collect("number_before", names=book.names, number=book.low)
    summary = MonthSummary(month, book.id.has_gaps, max(before, default=None))
    if book.low == NO_NUMBER:
        async for page in numbers_of(router, book._replace(high=NO_NUMBER), "numbers_with_contents"):
            for entries in page:
                _add_number(summary, amounts, entries)
    low = max(book.low, 0)
    while low <= book.high:
        high = min([book.high, *await router.collect("number_ahead", names=book.names, low=low, entries=_WINDOW)])
        await _add_window(router, book._replace(low=low, high=high), summary, amounts)
        low = high + 1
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


async def _add_window(router: Views, book: StoredBook, summary: MonthSummary, amounts: Amounts | None) -> None:
    asked: dict[str, Any] = {"names": book.names, "low": book.low, "high": book.high, "month": summary.month}
    found = await router.collect("number_groups", **asked, with_contents=amounts is not None)
    groups = [_Group(one[0], one[1], orjson.loads(one[2]), [*map(orjson.loads, one[3:])]) for one in found]
    used = [group for group in groups if group.standing not in UNUSED]
    counted = [group for group in used if group.is_of_month]
    plain, of_others = _numbers_in(counted), _numbers_in(group for group in used if not group.is_of_month)
    shared = plain & of_others
    if len(plain) < sum(len(group.numbers) for group in counted):
        shared.update(n for n, uses in Counter(chain(*(group.numbers for group in counted))).items() if uses > 1)
    only_tried = _numbers_in(group for group in groups if group.standing in UNUSED) - plain - of_others

    for _, standing, numbers, contents in counted:
        columns: list[list[Any]] = [numbers, *contents]
        if not shared.isdisjoint(numbers):
            columns = [[*compress(column, (number not in shared for number in numbers))] for column in columns]
        summary.counts += Counter({status_of(standing): len(columns[0])})
        if amounts:
            amounts.add(status_of(standing), *columns[1:])

    steps: list[tuple[int, Any]] = [(run[0], (*run, True)) for run in ranges.of(plain - shared if shared else plain)]
    steps += [(run[0], (*run, False)) for run in ranges.of(of_others - shared)]
    if shared or only_tried:
        async for page in numbers_of(router, book, "numbers_with_contents", only=sorted(shared | only_tried)):
            steps += [(entries[0].number, entries) for entries in page]
    for _, step in sorted(steps, key=itemgetter(0)):
        if isinstance(step, tuple):
            summary.add_run(*step)
        else:
            _add_number(summary, amounts, step)


def _numbers_in(groups: Iterable[_Group]) -> set[int]:
    return set().union(*(group.numbers for group in groups))


def _add_number(summary: MonthSummary, amounts: Amounts | None, entries: list[Sighting]) -> None:
    summary.add(entries)
    if amounts is None:
        return
    for one in used_keys(entries):
        if one.month == summary.month:
            total, direction = orjson.loads(one.more) if one.more else (None, None)
            amounts.add(one.status, [one.more and (direction or "")], [total])


def _merit(void: State) -> tuple[int, str, str]:
    """Of two voids of one range, that with the better XML is shown."""
    return files.trust(void["signature"]), void["sha256"] or "", void["action"] or ""
