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

import time
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.sender import NO_HEADERS, Place, Sender
from fiscalstream.logs import describe, log
from streams.agent import checkpoint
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
        self._sender, self._membership, self._metrics = sender, membership, metrics
        self._large = LargeSubjects()
        self._names = {topic: name for name, topic in installation.topics._asdict().items()}

    def open(self, committed: Mapping[int, tuple[int, str] | None], ends: dict[Place, int]) -> None:
        """Starts on restored partitions. Afterwards each must be fed from its checkpoint's `expected`."""
        topics, progress = self.installation.topics, self.store.progress
        self._large = LargeSubjects()
        self.checkpoints = {n: checkpoint.resume(topics, n, at, progress[n], ends) for n, at in committed.items()}

    async def handle(self, fetched: Mapping[int, Sequence[Any]]) -> None:
        """Takes aiokafka's records by partition. If it raises, the process must end without a commit."""
        arrivals = self._arrivals(fetched)
        while arrivals:
            step = Step(self.installation, Draft(self.store, self._large, [at.key for at in arrivals]))
            taken = self._fill(step, arrivals)
            try:
                is_settled = await self._write_rows(step) and await self._send_outputs(step)
            except KAFKA_TROUBLE as error:
                raise TryAgainError(f"Kafka did not confirm a write: {describe(error)}") from None
            if not is_settled:
                self._membership.rejoin()
                return
            self._large.keep(step.draft.subjects)
            self._metrics.settled(step, time.time())
            for partition, offset in {at.partition: at.offset for at in arrivals[:taken]}.items():
                self._confirm(partition, offset + 1)
            del arrivals[:taken]
        for partition in fetched:
            self._confirm(partition, self.checkpoints[partition].expected)

    def _arrivals(self, fetched: Mapping[int, Sequence[Any]]) -> list[Arrival]:
        arrivals = []
        for partition, batch in fetched.items():
            point = self.checkpoints[partition]
            for expected, record in zip(count(point.expected), batch):
                if record.offset != expected:
                    raise NeedsOperatorError(
                        f"partition {partition} of {self.installation.topics.deliveries} gave offset {record.offset} "
                        f"where {expected} was due: if records were deleted, restore the topic from a backup"
                    )
                if record.value is not None:
                    key = (record.key or b"").decode(errors="replace")
                    delivery, hop = records.incoming(record.value, record.headers, record.timestamp)
                    arrivals.append(Arrival(partition, expected, record.timestamp, key, delivery, hop))
            point.expected += len(batch)
        return arrivals

    def _fill(self, step: Step, arrivals: list[Arrival]) -> int:
        for taken, at in enumerate(arrivals):
            if step.draft.is_full:
                return taken
            if at.offset < self.checkpoints[at.partition].confirmed:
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
        point.confirmed = max(point.confirmed, offset)
