"""Turning a backup's batches into those that a restore sends, with every record at its old offset and time."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fiscalstream.kafka import batches
from fiscalstream.kafka.sender import NO_HEADERS, Headers
from fiscalstream.settings import Compression

# A request carries one batch for a partition, and live traffic leaves batches of one record. So small ones are
# merged. From this many records on, a request of its own costs less than decoding them.
_WORTH_A_REQUEST = 32
_LARGEST_BYTES = 900_000  # the target may allow less than the source did


class Contents(NamedTuple):
    """What a restore may change of a record."""

    key: bytes
    value: bytes
    headers: Headers


Rewrite = Callable[[Contents], Contents]


class Rebatcher:
    """For one partition. It gives batches with no gap between them, from the offset `position` on."""

    def __init__(self, position: int, compression: Compression, rewrite: Rewrite | None = None) -> None:
        self._position, self._compression, self._rewrite = position, compression, rewrite
        self._open = batches.Builder(compression)

    def add(self, segment: bytes) -> Iterator[bytes]:
        for batch in batches.split(segment):
            if batch.end <= self._position:
                continue
            if self._goes_unchanged(batch):
                yield from self._close()
                yield batch.content
                self._position = batch.end
                continue
            for record in batch.records():
                if record.offset > self._position:
                    yield from self._fill(record.offset, record.timestamp)
                if record.offset == self._position:
                    key, value, headers = record.key, record.value, record.headers
                    if self._rewrite and value:
                        new_key, value, headers = self._rewrite(Contents(key or b"", value, headers))
                        key = key and new_key
                    yield from self._append(record.timestamp, key, value, headers)

    def finish(self, end: int) -> Iterator[bytes]:
        yield from self._fill(end, int(time.time() * 1000))
        yield from self._close()

    def _goes_unchanged(self, batch: batches.Batch) -> bool:
        """A broker takes no batch that says LogAppendTime, so that time has to be written into each record."""
        return (
            self._rewrite is None
            and batch.size >= _WORTH_A_REQUEST
            and len(batch.content) <= _LARGEST_BYTES
            and (batch.first, batch.end) == (self._position, self._position + batch.size)
            and not (batch.has_append_time or batch.is_transactional)
        )

    def _fill(self, end: int, timestamp: int) -> Iterator[bytes]:
        """Kafka cannot skip an offset. Every reader passes over a record with no value."""
        while self._position < end:
            yield from self._append(timestamp, b"", None, NO_HEADERS)

    def _append(self, timestamp: int, key: bytes | None, value: bytes | None, headers: Any) -> Iterator[bytes]:
        while not self._open.append(key, value, headers, timestamp):
            yield from self._close()
        self._position += 1

    def _close(self) -> Iterator[bytes]:
        if self._open.count:
            full, self._open = self._open, batches.Builder(self._compression)
            yield full.build()
