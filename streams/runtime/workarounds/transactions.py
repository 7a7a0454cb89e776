"""Offsets that transactions use up, shown to the agent."""

from collections.abc import Iterator
from typing import Any

from aiokafka import ConsumerRecord
from aiokafka.consumer import fetcher


class PartitionRecords(fetcher.PartitionRecords):
    """Fault: aiokafka passes over transaction markers and aborted records without a word, so they look like
    lost records, and those at a partition's end are never committed. Here each is a record with no value."""

    _records: Any
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Any]:
        batches = self._records
        while batches.has_next():
            batch = batches.next_batch()
            self._records, start, is_hidden = _OneBatch(batch), self.next_fetch_offset, batch.is_transactional
            for record in super()._unpack_records():
                is_hidden = False
                yield record
            for offset in range(max(start, batch.base_offset), batch.next_offset) if is_hidden else ():
                self.next_fetch_offset = offset + 1
                yield ConsumerRecord(*self._tp, offset, 0, 0, None, None, None, 0, 0, ())


class _OneBatch(list[Any]):
    """As much of aiokafka's MemoryRecords as its unpacking uses."""

    def __init__(self, batch: Any) -> None:
        super().__init__([batch])

    def has_next(self) -> bool:
        return bool(self)

    def next_batch(self) -> Any:
        return self.pop()


def show_hidden_offsets() -> None:
    """For every consumer in this process."""
    fetcher.PartitionRecords = PartitionRecords
