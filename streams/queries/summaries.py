"""Summing up one book's month.

Nearly every number is used by one key, and nothing else about it matters. So the partitions send bare numbers, and are
asked for the entries only of those that the rules have to look at.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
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

    def add(self, status: str, direction: str | None, totals: list[str | None], *, has_xml: bool) -> None:
        if not has_xml:
            self.without_xml += len(totals)
        elif direction and status in VALID and any(totals):
            self.by_direction[direction] += sum(map(Decimal, filter(None, totals)))


class _Group(NamedTuple):
    """As `views.books.number_groups` gives it."""

    is_of_month: bool
    standing: str
    has_xml: bool
    direction: str | None
    numbers: list[int]
    totals: list[str | None]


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
    groups = [_Group._make([*group[:4], *map(orjson.loads, group[4:])]) for group in found]
    used = [group for group in groups if group.standing not in UNUSED]
    counted = [group for group in used if group.is_of_month]
    plain, of_others = _numbers_in(counted), _numbers_in(group for group in used if not group.is_of_month)
    shared = plain & of_others
    if len(plain) < sum(len(group.numbers) for group in counted):
        shared.update(n for n, uses in Counter(chain(*(group.numbers for group in counted))).items() if uses > 1)
    only_tried = _numbers_in(group for group in groups if group.standing in UNUSED) - plain - of_others

    for group in counted:
        totals = group.totals
        if not shared.isdisjoint(group.numbers):
            totals = [total for number, total in zip(group.numbers, totals, strict=True) if number not in shared]
        if totals:
            summary.counts[status_of(group.standing)] += len(totals)
            if amounts:
                amounts.add(status_of(group.standing), group.direction, totals, has_xml=group.has_xml)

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
    for one in used_keys(entries):
        if amounts and one.month == summary.month:
            total, direction = orjson.loads(one.more) if one.more else (None, None)
            amounts.add(one.status, direction, [total], has_xml=one.more is not None)


def _merit(void: State) -> tuple[int, str, str]:
    """Of two voids of one range, that with the better XML is shown."""
    return files.trust(void["signature"]), void["sha256"] or "", void["action"] or ""
