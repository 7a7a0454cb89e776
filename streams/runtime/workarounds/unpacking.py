"""Turning fetched batches into records, for every consumer in a worker."""

from collections.abc import Iterator
from typing import Any

from aiokafka import ConsumerRecord, errors
from aiokafka.consumer import fetcher
from aiokafka.record._crecords import default_records

from fiscalstream.kafka.batches import gunzip


class PartitionRecords(fetcher.PartitionRecords):
    """Gives a batch's own records, with no topic or partition, and so spares aiokafka's copy of each."""

    _records: Any
    next_fetch_offset: int

    def _unpack_records(self) -> Iterator[Any]:
        batches = self._records
        while batches.has_next():
            batch = batches.next_batch()
            if batch.is_transactional:
                yield from self._of_transaction(batch)
                continue
            if not batch.validate_crc():
                raise errors.CorruptRecordException(f"Invalid CRC - {self._tp}")
            for record in batch:
                if record.offset >= self.next_fetch_offset:
                    self.next_fetch_offset = record.offset + 1
                    yield record
            self.next_fetch_offset = batch.next_offset

    def _of_transaction(self, batch: Any) -> Iterator[Any]:
        """Fault: aiokafka passes over transaction markers and aborted records without a word, so they look like
        lost records, and those at a partition's end are never committed. Here each is a record with no value."""
        self._records, start, is_hidden = _OneBatch(batch), self.next_fetch_offset, True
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


def install() -> None:
    fetcher.PartitionRecords = PartitionRecords
    default_records.gzip_decode = gunzip  # aiokafka's takes ten times as long on a small batch
