"""Sets of numbers, as lists of [first, last] in rising order that neither overlap nor touch."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

Ranges = list[list[int]]


def extend(ranges: Ranges, first: int, last: int) -> None:
    """Adds a range that begins no lower than any other."""
    if ranges and ranges[-1][1] >= first - 1:
        ranges[-1][1] = max(ranges[-1][1], last)
    else:
        ranges.append([first, last])


def of_bits(bits: int, lowest: int) -> Ranges:
    """The numbers whose bits are set. Bit 0 stands for `lowest`."""
    changes, edges = bits ^ (bits << 1), []
    while changes:
        edges.append(at := changes.bit_length() - 1)
        changes ^= 1 << at
    return [[lowest + first, lowest + end - 1] for first, end in zip(edges[::-2], edges[-2::-2], strict=True)]


def each(ranges: Ranges) -> Iterator[int]:
    return (number for first, last in ranges for number in range(first, last + 1))


def count(ranges: Iterable[Sequence[int]]) -> int:
    return sum([last - first + 1 for first, last in ranges])


def union(any_ranges: Iterable[Sequence[int]]) -> Ranges:
    joined: Ranges = []
    for first, last in sorted(map(tuple, any_ranges)):
        extend(joined, first, last)
    return joined


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    left: Ranges = []
    position = 0
    for first, last in ranges:
        while position < len(removed) and removed[position][0] <= last:
            low, high = removed[position]
            if low > first:
                left.append([first, low - 1])
            first = max(first, high + 1)
            if high > last:  # it may reach into the next range too
                break
            position += 1
        if first <= last:
            left.append([first, last])
    return left


def common(some: Ranges, others: Ranges) -> Ranges:
    return without(some, without(some, others))


def within(ranges: Ranges, first: int, last: int) -> Ranges:
    """Like `common` with one range, and quick however many the others are."""
    start, end = bisect_left(ranges, first, key=itemgetter(1)), bisect_right(ranges, last, key=itemgetter(0))
    return [[max(low, first), min(high, last)] for low, high in ranges[start:end]]
