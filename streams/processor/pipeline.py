"""Row, then output, then commit. This module alone decides that order.

For each batch:

    1. Compute its rows and outputs, from the store and nothing else.
    2. Write the rows to the changelog, and wait for the broker to confirm them.
    3. See that they landed where the store ends. If not, somebody else has written: give up and restore.
    4. Put them in the store, where views see them.
    5. Send the outputs, and wait for the broker to confirm them.
    6. Let the batch's offsets be committed.

A crash before 2 loses nothing but work. After it, the offsets are replayed, find their rows, and
send the very bytes that those hold. One batch is in flight at a time, and the next grows meanwhile.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.losses import Loss, Losses
from fiscalstream.kafka.sender import NO_HEADERS, Sender, TopicPartition
from fiscalstream.logs import describe, log
from streams.processor import checkpoint, expired, rederive
from streams.processor.checkpoint import Checkpoint
from streams.processor.inputs import InputRecord
from streams.processor.key_state import StateCache
from streams.processor.processor import Processor
from streams.processor.write_batch import WriteBatch
from streams.store.store import Store


class GroupMember(Protocol):
    @property
    def has_lease(self) -> bool: ...

    def suspend(self) -> None: ...


class Pipeline:
    def __init__(
        self,
        installation: Installation,
        store: Store,
        sender: Sender,
        membership: GroupMember,
        on_batch: Callable[[Processor], None],
    ) -> None:
        self.installation, self.store = installation, store
        self.checkpoints: dict[int, Checkpoint] = {}
        self.pages_resent = 0
        self._expired: dict[int, Iterator[list[InputRecord]]] = {}
        self._sender, self._membership, self._on_batch = sender, membership, on_batch
        self._cache = StateCache()
        self._names = {topic: name for name, topic in installation.topics._asdict().items()}

    def open(
        self,
        committed: Mapping[int, tuple[int, str] | None],
        ends: dict[TopicPartition, int],
        losses: Losses | None = None,
    ) -> None:
        """Adds restored partitions. Call `resend_expired` until it is done, and then feed each
        partition from its checkpoint's `expected`."""
        topics, losses = self.installation.topics, losses or Losses()
        for n, at in committed.items():
            self.checkpoints[n] = point = checkpoint.resume(topics, n, at, self.store[n].progress, ends, losses)
            if point.unsent:
                self._expired[n] = expired.from_rows(topics, self.store[n], point)

    def close(self) -> None:
        """Lets go of every partition. No batch may be in flight."""
        self.checkpoints, self._expired, self._cache = {}, {}, StateCache()

    async def resend_expired(self) -> bool:
        """Replays one batch of the deliveries that only their rows still hold. False once there is none."""
        if not self._expired:
            return False
        partition, batches = next(iter(self._expired.items()))
        if (inputs := next(batches, None)) is None:
            point = self.checkpoints[partition]
            point.unsent, point.confirmed = range(0), point.expected
            del self._expired[partition]
        else:
            await self._settle(inputs)
            await asyncio.sleep(0)  # a batch may be empty, and must not hold up the loop
            self.pages_resent += 1
        return True

    async def rederive(self) -> None:
        """Has the documents that an earlier release stored derived again, beside the stream, until cancelled."""
        while True:
            for partition, point in list(self.checkpoints.items()):
                if self.checkpoints.get(partition) is point and rederive.is_due(self.store[partition]):
                    with suppress(TryAgainError, *KAFKA_TROUBLE):  # the next round repeats it
                        await self._rederive_some(partition, point)
            await asyncio.sleep(0.05 if any(rederive.is_due(self.store[n]) for n in self.checkpoints) else 1)

    async def _rederive_some(self, partition: int, point: Checkpoint) -> None:
        """Waits for the processor after each step, so that no backlog of hops holds up the deliveries."""
        for hops in rederive.compare(self.installation, self.store[partition]):
            end = max((await self._sender.send(hops)).values(), default=0)
            await asyncio.sleep(0)
            while self.checkpoints.get(partition) is point and point.confirmed < end:
                await asyncio.sleep(0.01)
            if self.checkpoints.get(partition) is not point:
                return

    async def handle(self, fetched: Mapping[int, Sequence[Any]]) -> None:
        """Takes aiokafka's records by partition. If it raises, the process must end without a commit."""
        if await self._settle(self._inputs(fetched)):
            for partition in fetched:
                self._confirm(partition, self.checkpoints[partition].expected)

    async def _settle(self, inputs: list[InputRecord]) -> bool:
        while inputs:
            processor = Processor(self.installation, WriteBatch(self.store, self._cache, inputs))
            inputs = self._unconfirmed(processor, inputs)
            if not (taken := processor.process(inputs)):
                continue
            try:
                is_settled = await self._write_rows(processor) and await self._send_outputs(processor)
            except KAFKA_TROUBLE as error:
                raise TryAgainError(f"Kafka did not confirm a write: {describe(error)}") from None
            if not is_settled:
                self._membership.suspend()
                return False
            self._cache.keep(processor.batch.states)
            self._on_batch(processor)
            for partition, offset in {record.partition: record.offset for record in inputs[:taken]}.items():
                self._confirm(partition, offset + 1 - self.checkpoints[partition].losses.offset_base)
            del inputs[:taken]
        return True

    def _inputs(self, fetched: Mapping[int, Sequence[Any]]) -> list[InputRecord]:
        inputs = []
        for partition, batch in fetched.items():
            point = self.checkpoints[partition]
            base = point.losses.offset_base
            for record in batch:
                if record.offset != point.expected:
                    self._jump(partition, record.offset)
                point.expected = record.offset + 1
                if record.value is not None:  # a transaction's marker and an aborted record have none
                    key = (record.key or b"").decode(errors="replace")
                    delivery, hop = records.incoming(record.value, record.headers, record.timestamp)
                    inputs.append(InputRecord(partition, base + record.offset, record.timestamp, key, delivery, hop))
        return inputs

    def _jump(self, partition: int, offset: int) -> None:
        """Raises unless the worker can go on without the offsets before this one."""
        topic, point = self.installation.topics.deliveries, self.checkpoints[partition]
        if offset < point.expected:
            raise checkpoint.recreated(
                f"partition {partition} of {topic} went from offset {point.expected} to {offset}"
            )
        if (first := max(point.expected, point.confirmed)) < offset:
            point.go_on_without(
                Loss(topic, partition, first, offset - 1), f" --offsets {partition}:{first}-{offset - 1}"
            )

    def _unconfirmed(self, processor: Processor, inputs: list[InputRecord]) -> list[InputRecord]:
        """Returns the records that are not confirmed yet. The others are only compared with their rows."""
        confirmed = {n: 0 if at.unsent else at.losses.offset_base + at.confirmed for n, at in self.checkpoints.items()}
        for record in inputs:
            if record.offset < confirmed[record.partition]:
                processor.stored_row(record)
        return [record for record in inputs if record.offset >= confirmed[record.partition]]

    async def _write_rows(self, processor: Processor) -> bool:
        if not self._membership.has_lease:
            return False
        topic, store, written = self.installation.topics.rows, self.store, processor.batch.rows
        values = {
            n: [row.encode(position) for position, row in enumerate(rows, store[n].progress.end)]
            for n, rows in written.items()
        }
        ends = await self._sender.send(
            (topic, n, row.key(), value, NO_HEADERS)
            for n, rows in written.items()
            for row, value in zip(rows, values[n], strict=True)
        )
        if any(ends[topic, n] != store[n].progress.end + len(rows) for n, rows in written.items()):
            log.info("Another write reached the changelog first, so this worker restores and replays")
            return False
        for n, rows in written.items():
            store[n].append(zip(values[n], rows, processor.entries[n], strict=True))
            self.checkpoints[n].ends["last_row"] = store[n].progress.last_offset
        store.commit_if_large()
        self._note(ends)
        return True

    async def _send_outputs(self, processor: Processor) -> bool:
        # Do not publish once the lease has expired: the new owner's answers could be older than the topic.
        if not self._membership.has_lease:
            return False
        self._note(await self._sender.send(processor.outputs()))
        return True

    def _note(self, ends: dict[TopicPartition, int]) -> None:
        for (topic, partition), end in ends.items():
            if topic != self.installation.topics.deliveries:
                self.checkpoints[partition].ends[self._names[topic]] = end

    def _confirm(self, partition: int, offset: int) -> None:
        point = self.checkpoints[partition]
        if not point.unsent:
            point.confirmed = max(point.confirmed, offset)
