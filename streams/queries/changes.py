"""The change feed: the status topic, read from a cursor.

A reader holds nothing but its cursor and one page. Those at the topic's end share one consumer and its latest records.
"""

import asyncio
import random
import time
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, nullcontext
from itertools import repeat
from typing import NamedTuple

import orjson

from fiscalstream.lifecycle.fields import State, with_defaults
from streams.queries.change_cursor import Cursor, history_of
from streams.queries.tail import Listener, Tail
from streams.queries.topic_reader import Record, TopicReader

Matches = Callable[[State, float], Awaitable[bool]]  # takes a document, and when its record was read

_RECENT_RECORDS, _RECENT_RECORD_BYTES = 2000, 8192
_COMPRESSION = 4  # about
_FILL_SECONDS = 1  # after this long, a page that is not empty is returned even if it is not full
# A woken reader pauses for a random time, of up to this for each reader, so that many readers cannot slow the stream.
_PAUSE_SECONDS_A_READER = 0.001


class PageSize(NamedTuple):
    changes: int
    bytes: int


class Change:
    __slots__ = "document", "offset", "partition", "read_at", "value"

    def __init__(self, record: Record, read_at: float) -> None:
        self.partition, self.offset, _, self.value = record
        self.document, self.read_at = _document_in(record.value), read_at


def _document_in(value: bytes) -> State | None:
    """None for a record that another program wrote. Ours are one line of JSON."""
    try:
        return None if b"\n" in value or b"\r" in value else with_defaults(orjson.loads(value)["data"]["document"])
    except (ValueError, KeyError, TypeError):
        return None


class Changes:
    def __init__(self, status: TopicReader, history_id: str) -> None:
        self.tail = Tail(status, self._on_records, self._forget)
        self.ends: dict[int, int] = {}  # as far as the tail has seen
        self._status, self._history_id = status, history_id
        self._history = b""
        self._recent: OrderedDict[tuple[int, int], Change] = OrderedDict()

    @asynccontextmanager
    async def reader(
        self, cursor: str | None, matches: Matches, *, is_latest: bool, will_wait: bool
    ) -> AsyncIterator["Reader"]:
        """A cursor of a topic that has since been rebuilt, restored or cut short reads everything again."""
        given = Cursor.read(cursor) if cursor else None
        async with self.tail.listening() if will_wait else nullcontext(Listener()) as listener:
            topic_id, ends = await self._status.topic_id(), await self._status.ends()
            if (history := history_of(self._history_id, topic_id)) != self._history:
                self._history = history
                self._forget()
            if given and given.is_within(history, ends):
                start = given
            else:
                start = Cursor(history, list(ends) if is_latest and not given else await self._status.starts())
            yield Reader(self, listener, matches, start, ends)

    async def read(self, partition: int, offset: int, most_bytes: int) -> Iterable[Change]:
        """At least one change, from `offset` on. That offset must be below the partition's end."""
        recent: list[Change] = []
        while change := self._recent.get((partition, offset + len(recent))):
            recent.append(change)
        if recent:
            return recent
        records = await self._status.read(partition, offset, most_bytes // _COMPRESSION)
        return map(Change, records, repeat(time.monotonic()))

    def _on_records(self, records: list[Record]) -> None:
        for record in records:
            self.ends[record.partition] = record.offset + 1
            if len(record.value) <= _RECENT_RECORD_BYTES:
                self._recent[record[:2]] = Change(record, time.monotonic())
        while len(self._recent) > _RECENT_RECORDS:
            self._recent.popitem(last=False)
        if records:
            self.tail.wake_all()

    def _forget(self) -> None:
        self.ends.clear()
        self._recent.clear()


class Reader:
    def __init__(self, changes: Changes, listener: Listener, matches: Matches, cursor: Cursor, ends: list[int]) -> None:
        self.cursor = cursor
        self._changes, self._listener, self._matches, self._ends = changes, listener, matches, ends
        self._has_caught_up = False

    async def page(self, size: PageSize, seconds: float, *, to_the_end: bool) -> list[Change]:
        """The next changes that match, for which it waits up to `seconds`. It moves the cursor past them.

        With `to_the_end` it is empty only if none matches up to the topic's end, however long that takes to see.
        """
        page: list[Change] = []
        began, page_bytes = time.monotonic(), 0
        deadline = began + seconds
        while True:
            if self._has_caught_up:
                await self._listener.sleep(deadline - time.monotonic())
                pause = random.random() * len(self._changes.tail.listeners) * _PAUSE_SECONDS_A_READER
                await asyncio.sleep(min(pause, deadline - time.monotonic()))
                self._has_caught_up = False
            for partition in self._partitions_in_turn():
                end = max(self._ends[partition], self._changes.ends.get(partition, 0))
                while (offset := self.cursor.offsets[partition]) < end:
                    for change in await self._changes.read(partition, offset, size.bytes):
                        self.cursor.offsets[partition] = change.offset + 1
                        if change.document and await self._matches(change.document, change.read_at):
                            page.append(change)
                            page_bytes += len(change.value)
                            if len(page) == size.changes or page_bytes >= size.bytes:
                                return page
                    if time.monotonic() > began + _FILL_SECONDS and (page or not to_the_end):
                        return page
            self._has_caught_up = True
            if page or time.monotonic() >= deadline:
                return page

    def _partitions_in_turn(self) -> Iterator[int]:
        """Round robin. The next page starts at the next partition, so that a busy partition starves no other."""
        for _ in self._ends:
            partition = self.cursor.turn % len(self._ends)
            self.cursor.turn = partition + 1
            yield partition
