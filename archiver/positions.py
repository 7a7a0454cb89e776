"""How far the archiver has read the status topic, and what it commits."""

from typing import Any

from aiokafka import TopicPartition

from archiver.jobs import Jobs
from fiscalstream.client.positions import Positions
from fiscalstream.kafka.topics import Topics, archiver_group


class JobPositions(Positions):
    """Commits the offset of each partition's oldest open job, so whoever owns it next finds every job again.

    That is all that a kill, a lost disk or a rebalance takes. After each, the jobs are read anew from that offset.
    """

    def __init__(self, prefix: str, jobs: Jobs) -> None:
        topics = Topics.under(prefix)
        super().__init__(topics.status, archiver_group(prefix), topics.installation)
        self._jobs = jobs
        self._forget()

    def _forget(self) -> None:
        self._jobs.clear()
        self._next: dict[int, int] | None = None  # by partition; None until they are assigned and sought
        self._first_ends: dict[int, int] = {}

    def attach(self, consumer: Any) -> None:
        self._forget()
        super().attach(consumer)

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self._forget()
        super().on_partitions_assigned(assigned)

    async def seek_assigned(self) -> None:
        await super().seek_assigned()
        if not self.needs_seek:
            self._next = dict(self._uncommitted)

    @property
    def is_member(self) -> bool:
        """False until the assigned partitions are sought. Meanwhile a record may be from the previous assignment."""
        return self._next is not None

    @property
    def partitions(self) -> int:
        return len(self._next or ())

    def handled(self, record: Any) -> None:
        if self._next is not None:
            self._next[record.partition] = record.offset + 1

    async def commit(self) -> None:
        for partition, offset in (self._next or {}).items():
            first = self._jobs.first_offset(partition)
            self._uncommitted[partition] = offset if first is None else min(first, offset)
        await super().commit()

    def lag(self) -> int:
        return sum(max(0, end - self._next[n]) for n, end in self._ends().items()) if self._next else 0

    def has_caught_up(self) -> bool:
        """Whether it has read as far as the topic went at the assignment.

        Until then, a later record may show that a job is done.
        """
        if self._next is None:
            return False
        for n, end in self._ends().items():
            self._first_ends[n] = min(end, self._first_ends.get(n, end))
        return all(n in self._first_ends and offset >= self._first_ends[n] for n, offset in self._next.items())

    def _ends(self) -> dict[int, int]:
        """Of the partitions that have been fetched from."""
        ends = {one.partition: self._consumer.highwater(one) for one in self._consumer.assignment()}
        return {n: end for n, end in ends.items() if end is not None and n in (self._next or ())}
