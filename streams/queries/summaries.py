"""Summing up one book's month, from the summaries that each partition has of its blocks."""

from collections import defaultdict

from fiscalstream.lifecycle import blocks, files, ranges
from fiscalstream.lifecycle.blocks import Block, MonthSummary
from fiscalstream.lifecycle.books import Sighting
from fiscalstream.lifecycle.fields import State
from streams.queries.router import Views
from streams.queries.stored_books import StoredBook

_WINDOW = 128  # blocks from each partition at a time


async def summary_of(router: Views, book: StoredBook, month: str) -> tuple[MonthSummary, list[State]]:
    """The month's summary, and the voided ranges that may overlap it."""
    first, last = book.low // blocks.SIZE, book.high // blocks.SIZE
    before = await router.collect("number_before", names=book.names, number=first * blocks.SIZE)
    summary = MonthSummary(month, book.id.has_gaps, max(before, default=None))
    while first <= last:
        end = min([last, *await router.collect("block_ahead", names=book.names, first=first, most=_WINDOW)])
        for block in await _blocks(router, book.names, first, end, set()):
            summary.add(block)
        first = end + 1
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


async def _blocks(router: Views, names: list[str], first: int, last: int, apart: set[int]) -> list[Block]:
    """Adds up all partitions' summaries of these blocks.

    Entries that share a number may be of one key, which must count once. So it asks again, with those numbers in
    `apart`.
    """
    whole: dict[int, Block] = {}
    entries = defaultdict[int, list[Sighting]](list)
    for index, part in await router.collect("number_blocks", names=names, first=first, last=last, apart=sorted(apart)):
        if isinstance(part, str):
            (whole.get(index) or whole.setdefault(index, Block(index))).add_json(part)
        else:
            entries[part[0]].append(Sighting._make(part))
    shared = {n for block in whole.values() for n in ranges.each(ranges.of_bits(block.shared, block.first))}
    if not shared <= apart:
        return await _blocks(router, names, first, last, apart | shared)
    for number, of_one_number in entries.items():
        whole[number // blocks.SIZE].count_once(sorted(of_one_number, key=lambda one: one[:5]))
    return [whole[index] for index in sorted(whole)]


def _merit(void: State) -> tuple[int, str, str]:
    """A sort key: of two voids of one range, the one with the more trustworthy XML is shown."""
    return files.trust(void["signature"]), void["sha256"] or "", void["action"] or ""
