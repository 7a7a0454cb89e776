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
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.losses import Loss, Losses
from fiscalstream.kafka.sender import NO_HEADERS, Place, Sender
from fiscalstream.logs import describe, log
from streams.agent import checkpoint, expired
from streams.agent.arrival import Arrival
from streams.agent.checkpoint import Checkpoint
from streams.agent.draft import Draft
from streams.agent.step import Step
from streams.agent.subject import LargeSubjects
from streams.membership import Membership
from streams.metrics import Metrics
from streams.table.store import Store


class Pipeline:
    def __init__(
        self,
        installation: Installation,
        store: Store,
        sender: Sender,
        membership: Membership,
        metrics: Metrics,
    ) -> None:
        self.installation, self.store = installation, store
        self.checkpoints: dict[int, Checkpoint] = {}
        self.pages_resent = 0
        self._expired: dict[int, Iterator[list[Arrival]]] = {}
        self._sender, self._membership, self._metrics = sender, membership, metrics
        self._large = LargeSubjects()
        self._names = {topic: name for name, topic in installation.topics._asdict().items()}

    def open(
        self, committed: Mapping[int, tuple[int, str] | None], ends: dict[Place, int], losses: Losses | None = None
    ) -> None:
        """Starts on restored partitions. Call `resend_expired` until it is done, and then feed each
        partition from its checkpoint's `expected`."""
        topics, progress, losses = self.installation.topics, self.store.progress, losses or Losses()
        self._large = LargeSubjects()
        self.checkpoints = {
            n: checkpoint.resume(topics, n, at, progress[n], ends, losses) for n, at in committed.items()
        }
        self._expired = {
            n: expired.from_rows(self.installation, self.store, n, point)
            for n, point in self.checkpoints.items()
            if point.unsent
        }

    async def resend_expired(self) -> bool:
        """Replays one batch of the deliveries that only their rows still hold. False once there is none."""
        if not self._expired:
            return False
        partition, batches = next(iter(self._expired.items()))
        if (arrivals := next(batches, None)) is None:
            point = self.checkpoints[partition]
            point.unsent, point.confirmed = range(0), point.expected
            del self._expired[partition]
        else:
            await self._settle(arrivals)
            await asyncio.sleep(0)  # a batch may be empty, and must not hold up the loop
            self.pages_resent += 1
        return True

    async def handle(self, fetched: Mapping[int, Sequence[Any]]) -> None:
        """Takes aiokafka's records by partition. If it raises, the process must end without a commit."""
        if await self._settle(self._arrivals(fetched)):
            for partition in fetched:
                self._confirm(partition, self.checkpoints[partition].expected)

    async def _settle(self, arrivals: list[Arrival]) -> bool:
        while arrivals:
            step = Step(self.installation, Draft(self.store, self._large, [at.key for at in arrivals]))
            taken = self._fill(step, arrivals)
            try:
                is_settled = await self._write_rows(step) and await self._send_outputs(step)
            except KAFKA_TROUBLE as error:
                raise TryAgainError(f"Kafka did not confirm a write: {describe(error)}") from None
            if not is_settled:
                self._membership.rejoin()
                return False
            self._large.keep(step.draft.subjects)
            self._metrics.settled(step, time.time())
            for partition, offset in {at.partition: at.offset for at in arrivals[:taken]}.items():
                self._confirm(partition, offset + 1 - self.checkpoints[partition].losses.offset_base)
            del arrivals[:taken]
        return True

    def _arrivals(self, fetched: Mapping[int, Sequence[Any]]) -> list[Arrival]:
        arrivals = []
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
                    arrivals.append(Arrival(partition, base + record.offset, record.timestamp, key, delivery, hop))
        return arrivals

    def _jump(self, partition: int, offset: int) -> None:
        """Returns only where the worker can do without the offsets before this one."""
        topic, point = self.installation.topics.deliveries, self.checkpoints[partition]
        if offset < point.expected:
            raise checkpoint.recreated(
                f"partition {partition} of {topic} went from offset {point.expected} to {offset}"
            )
        if (first := max(point.expected, point.confirmed)) < offset:
            point.go_on_without(
                Loss(topic, partition, first, offset - 1), f" --offsets {partition}:{first}-{offset - 1}"
            )

    def _fill(self, step: Step, arrivals: list[Arrival]) -> int:
        for taken, at in enumerate(arrivals):
            if step.draft.is_full:
                return taken
            point = self.checkpoints[at.partition]
            if at.offset < point.losses.offset_base + point.confirmed and not point.unsent:
                step.stored_row(at)  # read only to be compared
            else:
                step.process(at)
        return len(arrivals)

    async def _write_rows(self, step: Step) -> bool:
        if not self._membership.is_in_touch:
            return False
        topic, progress = self.installation.topics.rows, self.store.progress
        encoded = {
            n: [(row, row.encode(position)) for position, row in enumerate(rows, progress[n].end)]
            for n, rows in step.draft.rows.items()
        }
        changes = ((topic, n, row.key(), value, NO_HEADERS) for n, rows in encoded.items() for row, value in rows)
        ends = await self._sender.send(changes)
        if any(ends[topic, n] != progress[n].end + len(rows) for n, rows in encoded.items()):
            log.info("Another write reached the changelog first, so this worker restores and replays")
            return False
        for partition, rows in encoded.items():
            self.store.append(partition, rows)
            self.checkpoints[partition].ends["last_row"] = progress[partition].last_offset
        self._note(ends)
        return True

    async def _send_outputs(self, step: Step) -> bool:
        # Out of touch, a new owner may be answering queries already, and must not be overtaken.
        if not self._membership.is_in_touch:
            return False
        self._note(await self._sender.send(step.outputs()))
        return True

    def _note(self, ends: dict[Place, int]) -> None:
        for (topic, partition), end in ends.items():
            if topic != self.installation.topics.deliveries:
                self.checkpoints[partition].ends[self._names[topic]] = end

    def _confirm(self, partition: int, offset: int) -> None:
        point = self.checkpoints[partition]
        if not point.unsent:
            point.confirmed = max(point.confirmed, offset)
