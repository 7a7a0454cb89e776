"""The poll loop: Faust's consumer, taking turns with the agent.

Faust fetches, queues, seeks and commits side by side, and drops records wherever two of those meet
in a rebalance. Here one fetch is handed over as one message, and no partition is closed until the agent
has settled it. So no queue holds anything when a rebalance comes.
"""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition
from faust.types import TP, Message

from fiscalstream.kafka.connection import KAFKA_TROUBLE
from streams.processor.pipeline import Pipeline
from streams.runtime.assignment import Assignment
from streams.runtime.fatal import exit_on_error, refusing_if_forbidden
from streams.runtime.membership import Membership
from streams.runtime.workarounds import consumer
from streams.runtime.workarounds.fetch import SMALL_FETCH, fetch

_BATCH_RECORDS = 1000
# A batch costs as much as ten deliveries, whatever its size. So under light traffic one starts at most this often.
_BATCH_GAP_SECONDS = 0.022
_BATCHES_AT_ONCE = 3  # after a rest, so that a lone NF-e makes its three trips with no pause
_COMMIT_SECONDS = 5
_IDLE_SECONDS = 0.1


@dataclass
class Batch:
    """The value of a message. Faust spends several hundred microseconds on each message that it hands over."""

    records: dict[int, list[Any]]  # by partition
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Consumer(consumer.Consumer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._membership: Membership = self.app.membership
        self._pipeline: Pipeline = self.app.pipeline
        self._topics = self._pipeline.installation.topics
        self._turn = asyncio.Lock()
        self._opened = asyncio.Event()
        self._committed: dict[int, int] = {}
        self._next_fetch_at = 0.0

    # Fetching

    async def _drain_messages(self, fetcher: Any) -> None:
        with exit_on_error(self._pipeline.store.directory), refusing_if_forbidden():
            while not fetcher.should_stop:
                self._opened.clear()
                if (pause := self._next_fetch_at - time.monotonic()) > 0:
                    await asyncio.sleep(pause)
                async with self._turn:
                    has_work = await self._take_turn()
                if not has_work:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._opened.wait(), _IDLE_SECONDS)

    async def _take_turn(self) -> bool:
        membership = self._membership
        if membership.is_suspended:
            await self._close()
        if not (running := membership.running) or not membership.serves(running):
            return False
        if await self._pipeline.resend_expired():
            return True
        fetched = await self._thread.with_client(lambda client: fetch(client, self._sources(running), _BATCH_RECORDS))
        if fetched and not membership.is_rebalancing:
            batch = Batch({tp.partition: records for tp, records in fetched.items()})
            fetched_at = time.monotonic()
            if await self.app.topic_monitor.follows_on(batch.records):
                await self._hand_over(batch)
                if sum(map(len, fetched.values())) < SMALL_FETCH:
                    rested_since = fetched_at - (_BATCHES_AT_ONCE - 1) * _BATCH_GAP_SECONDS
                    self._next_fetch_at = max(self._next_fetch_at, rested_since) + _BATCH_GAP_SECONDS
            else:
                membership.suspend()
        return True

    async def _hand_over(self, batch: Batch) -> None:
        """Returns once the agent has settled the batch."""
        partition, records = next(iter(batch.records.items()))
        where, generation = (self._topics.deliveries, partition, records[-1].offset), self.app.consumer_generation_id
        await self.callback(Message(*where, 0.0, 0, None, None, batch, None, 0, 0, generation_id=generation))
        await batch.settled.wait()

    def _sources(self, partitions: Collection[int]) -> frozenset[TopicPartition]:
        return frozenset(TopicPartition(self._topics.deliveries, n) for n in partitions)

    # Opening and closing partitions

    async def open(self, partitions: Collection[int], assignment: Assignment) -> dict[int, int]:
        """Opens those whose stores have reached the changelog's end. Returns that end for each of the partitions."""
        membership, monitor, store = self._membership, self.app.topic_monitor, self._pipeline.store
        committed, losses = await asyncio.gather(self.commits(partitions), monitor.losses(partitions))
        topics = [topic for topic in self._topics if topic != self._topics.installation]
        ends = await monitor.ends([TopicPartition(topic, n) for topic in topics for n in partitions])
        changelog_ends = {n: ends[self._topics.rows, n] for n in partitions}
        if membership.assignment is assignment and not membership.is_rebalancing:
            restored = [n for n in partitions if store[n].progress.end >= changelog_ends[n]]
            self._pipeline.open({n: committed.get(n) for n in restored}, ends, losses)
            points = {tp: self._pipeline.checkpoints[tp.partition] for tp in self._sources(restored)}
            for (_, n), point in points.items():
                self._committed[n] = min(point.confirmed, committed.get(n, (0, ""))[0])
            await self.seek_all({tp: point.expected for tp, point in points.items()})
            membership.running = frozenset(self._pipeline.checkpoints)
            self._opened.set()
        return changelog_ends

    async def _close(self) -> None:
        await self.force_commit()
        self._pipeline.close()
        self._membership.running, self._membership.is_suspended = frozenset(), False

    async def finish(self) -> None:
        """Takes no more records, lets the agent settle those that it has, commits, and closes every partition."""
        self._membership.revoke()
        async with self._turn:
            await self._close()

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        """aiokafka calls this before each join, the first one too."""
        await self.finish()
        self.app.assignor.report = self.app.tables.recovery.report()
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        await self.app._fetcher.maybe_start()
        await super().on_partitions_assigned(assigned, generation_id)

    # Committing

    async def force_commit(self, topics: object = None, start_new_transaction: bool = True) -> bool:
        """Commits the store and the pipeline's checkpoints. A commit that Kafka refuses costs only a replay.

        Faust's own commits what the agent has been handed, even if the agent raised, and even if what
        it sent is still queued or has failed.
        """
        with exit_on_error(self._pipeline.store.directory):
            self._pipeline.store.commit()
        due = {
            TopicPartition(self._topics.deliveries, n): (point.confirmed, point.metadata())
            for n, point in self._pipeline.checkpoints.items()
            if point.confirmed > self._committed[n]
        }
        if not due:
            return False
        try:
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self._thread.with_client(lambda client: client.commit(due))
        except KAFKA_TROUBLE:
            return False
        self._committed |= {tp.partition: offset for tp, (offset, _) in due.items()}
        return True

    async def commits(self, partitions: Collection[int]) -> dict[int, tuple[int, str]]:
        """The group's committed offset and its metadata, for those of the partitions that have one."""
        async with asyncio.timeout(_COMMIT_SECONDS):
            offsets = await self.committed_offsets(self._sources(partitions))
        return {tp.partition: at for tp, at in offsets.items() if at.offset >= 0}
