"""A book's entries summed up in blocks of consecutive numbers, and a month summed up from its blocks.

Each partition holds some of a block's entries. Their summaries add up to that of the whole block, so a month costs
time for each block and each gap, and none for each document. A set of a block's numbers is the bits of an integer.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import reduce
from operator import or_

import orjson

from fiscalstream.lifecycle import ranges
from fiscalstream.lifecycle.books import DOUBTFUL, NO_NUMBER, NOT_FOUND, UNUSED, Sighting, status_of, used_keys
from fiscalstream.lifecycle.totals import VALID

SIZE = 2048  # numbers. Stores keep their blocks, so another size needs a migration
# A month, a status and a direction. The direction is None where the XML is not held, and empty where it has no total.
Heading = tuple[str, str, str | None]


class Block:
    """Takes entries whose `more` is their XML's total and direction."""

    def __init__(self, index: int) -> None:
        self.first = index * SIZE
        self.used: defaultdict[str, int] = defaultdict(int)  # by month
        self.tried: defaultdict[str, int] = defaultdict(int)  # by month, those that were rejected
        self.all_used = 0
        self.shared = 0  # numbers that several entries use, possibly under one key
        self.doubtful = 0
        self.keys: Counter[Heading] = Counter()
        self.amounts: defaultdict[Heading, Decimal] = defaultdict(Decimal)

    def add_entries(self, entries: Iterable[Sighting]) -> None:
        """Give it all of one partition's entries at once, since a document's later entry may settle its earlier one."""
        groups = defaultdict[tuple[str, str], list[Sighting]](list)
        for one in entries:
            groups[one.month, one.standing].append(one)
        settled = {one[:3] for (_, standing), group in groups.items() if standing == NOT_FOUND for one in group}
        for (month, standing), group in groups.items():
            numbers, repeated = self._bits_of(group)
            if standing not in UNUSED:
                self._use(month, numbers, repeated)
                self._count(month, standing, group, 1)
                continue
            self.tried[month] |= numbers
            if standing == DOUBTFUL:
                self.doubtful |= self._bits_of([one for one in group if one[:3] not in settled])[0]

    def as_json(self) -> str:
        used, tried = ({month: f"{bits:x}" for month, bits in sets.items()} for sets in (self.used, self.tried))
        keys = [(*heading, n, str(self.amounts[heading])) for heading, n in self.keys.items()]
        return orjson.dumps([used, tried, f"{self.shared:x}", f"{self.doubtful:x}", keys]).decode()

    def add_json(self, summary: str) -> None:
        """Adds what `as_json` gave for other entries of the same block."""
        used, tried, shared, doubtful, keys = orjson.loads(summary)
        for month, numbers in used.items():
            self._use(month, int(numbers, 16), int(shared, 16))
        for month, numbers in tried.items():
            self.tried[month] |= int(numbers, 16)
        self.doubtful |= int(doubtful, 16)
        for month, status, direction, n, amount in keys:
            self.keys[month, status, direction] += n
            if direction:
                self.amounts[month, status, direction] += Decimal(amount)

    def count_once(self, of_one_number: Sequence[Sighting]) -> None:
        """For each of the `shared` numbers: takes back the entries that repeat another's key."""
        kept, (bit, _) = used_keys(of_one_number), self._bits_of(of_one_number)
        for one in of_one_number:
            self.used[one.month] &= ~bit
            if one.standing not in UNUSED and one not in kept:
                self._count(one.month, one.standing, [one], -1)
        for one in kept:
            self.used[one.month] |= bit

    def _bits_of(self, entries: Sequence[Sighting]) -> tuple[int, int]:
        """Their numbers, and those that several of them have."""
        offsets = [one.number - self.first for one in entries if one.number != NO_NUMBER]
        distinct = set(offsets)
        repeated = [at for at, n in Counter(offsets).items() if n > 1] if len(distinct) < len(offsets) else []
        return sum([1 << at for at in distinct]), sum([1 << at for at in repeated])

    def _use(self, month: str, numbers: int, repeated: int) -> None:
        self.shared |= repeated | (self.all_used & numbers)
        self.all_used |= numbers
        self.used[month] |= numbers

    def _count(self, month: str, standing: str, entries: list[Sighting], sign: int) -> None:
        status, contents = status_of(standing), [orjson.loads(one.more) for one in entries if one.more]
        self.keys[month, status, None] += sign * (len(entries) - len(contents))
        for total, direction in contents:
            heading = month, status, (total and direction) or ""
            self.keys[heading] += sign
            self.amounts[heading] += sign * Decimal(total or 0)


@dataclass
class MonthSummary:
    """Give it the book's blocks in rising order, each with its entries of all months."""

    month: str
    has_gaps: bool
    previous: int | None  # the highest known number below those that it will be given
    first: int | None = None
    last: int | None = None
    counts: Counter[str] = field(default_factory=Counter)
    amounts: dict[str, Decimal] = field(default_factory=dict)  # by direction, of the valid keys whose XML is held
    without_xml: int = 0
    gaps: ranges.Ranges = field(default_factory=list)
    doubtful: ranges.Ranges = field(default_factory=list)
    voided: ranges.Ranges = field(default_factory=list)
    # The gaps that had a rejected attempt, whether or not they were voided since.
    rejected: ranges.Ranges = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.counts or self.gaps or self.doubtful or self.voided)

    def add(self, block: Block) -> None:
        for (month, status, direction), n in block.keys.items():
            if month == self.month and n:
                self.counts[status] += n
                self.without_xml += n if direction is None else 0
                if direction and status in VALID:
                    self.amounts[direction] = self.amounts.get(direction, 0) + block.amounts[month, status, direction]
        if used := block.used[self.month]:
            lowest, highest = (used & -used).bit_length() - 1, used.bit_length() - 1
            self.first, self.last = block.first + lowest if self.first is None else self.first, block.first + highest
        if self.has_gaps:
            self._add_gaps(block)

    def _add_gaps(self, block: Block) -> None:
        """A number is in the earliest month of the keys that used it, or else of those that tried."""
        only_tried = self._first_in_this_month(block.tried) & ~block.all_used
        ours = self._first_in_this_month(block.used) | only_tried
        never_seen = []
        for first, last in ranges.of_bits(reduce(or_, block.tried.values(), block.all_used), block.first):
            if self.previous is not None and first > self.previous + 1 and ours >> (first - block.first) & 1:
                never_seen.append([self.previous + 1, first - 1])
            self.previous = last
        rejected = ranges.of_bits(only_tried & ~block.doubtful, block.first)
        doubtful = ranges.of_bits(only_tried & block.doubtful, block.first)
        for whole, more in (self.gaps, never_seen + rejected), (self.rejected, rejected), (self.doubtful, doubtful):
            for first, last in sorted(more):
                ranges.extend(whole, first, last)

    def _first_in_this_month(self, by_month: dict[str, int]) -> int:
        earlier = (numbers for month, numbers in by_month.items() if month < self.month)
        return by_month.get(self.month, 0) & ~reduce(or_, earlier, 0)

    def void(self, voided: ranges.Ranges, in_this_month: ranges.Ranges, known: ranges.Ranges) -> None:
        """Call it last. `known` runs from the book's lowest number to its highest, of any month.

        A voided number stays in the month that it was a gap of. Outside `known`, it is in the month of its voiding.
        """
        unused = ranges.union(self.gaps + self.doubtful)
        self.voided = ranges.union(ranges.common(unused, voided) + ranges.without(in_this_month, known))
        self.gaps, self.doubtful = ranges.without(self.gaps, voided), ranges.without(self.doubtful, voided)
