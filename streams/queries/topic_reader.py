"""Reading a topic on behalf of web requests, in no consumer group."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NamedTuple

from aiokafka import TopicPartition, errors

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import acls, batches
from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading
from fiscalstream.kafka.losses import RESTORE_OR_REBUILD
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.raw_client import RawClient
from fiscalstream.logs import describe
from fiscalstream.settings import Settings
from streams.runtime.workarounds.fetch import FETCH_OPTIONS, fetch

_ASK_SECONDS = 10
_AT_ONCE = 4  # requests to Kafka, however many readers there are
_SLICE_RECORDS = 500


class Record(NamedTuple):
    partition: int
    offset: int
    key: bytes
    value: bytes


class TopicReader:
    """Its methods raise TryAgainError while Kafka is away, and NeedsOperatorError where waiting would not help."""

    def __init__(self, settings: Settings, consumer: Any, topic: str, partitions: int) -> None:
        """`consumer` fetches nothing by itself, so that no question waits behind a long poll."""
        self._settings, self._consumer, self._topic = settings, consumer, topic
        self._tps = [TopicPartition(topic, n) for n in range(partitions)]
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def topic_id(self) -> str:
        """Empty on a broker that has no topic ids."""
        async with self._asking():
            return (await topic_ids(self._consumer, [self._topic])).get(self._topic, "")

    async def starts(self) -> list[int]:
        async with self._asking():
            found = await self._consumer.beginning_offsets(self._tps)
        return [found[tp] for tp in self._tps]

    async def ends(self) -> list[int]:
        async with self._asking():
            found = await self._consumer.end_offsets(self._tps)
        return [found[tp] for tp in self._tps]

    async def read(self, partition: int, offset: int, stored_bytes: int) -> list[Record]:
        """At least one record, from an offset below the partition's end."""
        async with self._asking():
            try:
                fetched = await RawClient(self._consumer).fetch(self._tps[partition], offset, stored_bytes)
            except errors.OffsetOutOfRangeError:
                lost = f"offset {offset} of partition {partition} of {self._topic} has expired or was deleted"
                raise NeedsOperatorError(f"{lost}: {RESTORE_OR_REBUILD}") from None
        records = (record for batch in batches.split(fetched.batches) for record in batch.records())
        if found := [_record(partition, record) for record in records if record.offset >= offset]:
            return found
        raise TryAgainError(f"partition {partition} of {self._topic} gave no record at offset {offset}")

    async def follow(self) -> AsyncGenerator[list[Record], None]:
        """Yields an empty list once it is following, and then lists of new records, which may be empty too."""
        with self._explained():
            async with reading(self._settings, auto_offset_reset="none", **FETCH_OPTIONS) as consumer:
                ends = await self.ends()
                consumer.assign(self._tps)
                for tp, end in zip(self._tps, ends, strict=True):
                    consumer.seek(tp, end)
                yield []
                while True:
                    fetched = await fetch(consumer, frozenset(self._tps), _SLICE_RECORDS)
                    yield [_record(tp.partition, one) for tp, records in fetched.items() for one in records]
                    await asyncio.sleep(0)

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[None]:
        with self._explained():
            async with asyncio.timeout(_ASK_SECONDS), self._turns:
                yield

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.TopicAuthorizationFailedError:
            raise NeedsOperatorError(acls.refusal("Read", self._topic)) from None
        except KAFKA_TROUBLE as error:
            raise TryAgainError(f"{self._topic} cannot be read: {describe(error)}") from None


def _record(partition: int, record: Any) -> Record:
    return Record(partition, record.offset, record.key or b"", record.value or b"")
