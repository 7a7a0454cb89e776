"""Faust's consumer, taking turns with the agent.

Faust fetches, queues, seeks and commits side by side, and drops records wherever two of those meet
in a rebalance. Here one fetch is handed over as one message, and nothing else happens to the
partitions until the agent has settled it. So no queue holds anything when a rebalance comes.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from aiokafka import TopicPartition, errors
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, Message

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.logs import log
from streams.runtime.fatal import exit_on_error
from streams.runtime.membership import Membership, Phase
from streams.runtime.workarounds.thread import ConsumerThread, fetch

_COMMIT_SECONDS = 5
_FORBIDDEN = (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError)


@dataclass
class Batch:
    """The value of a message. Fault: Faust spends several hundred microseconds on each that it hands over."""

    records: dict[int, list[Any]]  # by partition
    settled: asyncio.Event = field(default_factory=asyncio.Event)


class Consumer(driver.Consumer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._membership: Membership = self.app.membership
        self._membership.rejoin = self._rejoin
        self._pipeline = self.app.pipeline
        self._topics = self._pipeline.installation.topics
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()
        self._restoring: frozenset[TopicPartition] = frozenset()
        self._committed: dict[int, int] = {}

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    # Rebalancing

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        await self.finish()
        await super().on_partitions_revoked(revoked)

    async def finish(self) -> None:
        """Takes no more records, lets the agent settle those that it has, and commits."""
        self._enter(Phase.JOINING)
        self.app.tables.recovery.abandon()
        async with self._turn:
            await self.force_commit()
            self._pipeline.checkpoints = {}

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        membership = self._membership
        membership.partitions = frozenset(tp.partition for tp in assigned)
        membership.owners = self.app.assignor.owners()
        membership.rebalances += 1
        self._enter(Phase.RESTORING)
        await self.app._fetcher.maybe_start()
        await super().on_partitions_assigned(assigned, generation_id)

    def resume_partitions(self, tps: set[TP]) -> None:
        """Fault: Faust resumes source partitions before their seek. It gets a say over the changelog only."""
        if self._membership.phase is Phase.RESTORING:
            self._restoring = frozenset(TopicPartition(*tp) for tp in tps if tp.topic == self._topics.rows)
            self._changed.set()

    async def perform_seek(self) -> None:
        """Fault: Faust leaves a partition with no commit wherever it was. `_open` seeks instead."""

    def on_restored(self) -> None:
        if self._membership.phase is Phase.RESTORING:
            self._enter(Phase.OPENING)

    def _enter(self, phase: Phase) -> None:
        self._membership.phase, self._restoring = phase, frozenset()
        self._changed.set()

    def _rejoin(self) -> None:
        """Has the group hand the partitions over again, so that they are restored and sought anew."""
        if self._membership.phase is not Phase.JOINING:
            self._enter(Phase.JOINING)
            self._thread.thread_loop.call_soon_threadsafe(self._thread._consumer._coordinator.request_rejoin)

    async def _open(self) -> None:
        partitions = self._membership.partitions
        sources = self._sources()
        try:
            committed = await self.commits()
            losses = await self.app.topic_monitor.losses(partitions)
            ends = await self.ends([topic for topic in self._topics if topic != self._topics.installation])
            if self._membership.phase is not Phase.OPENING:
                return
            self._pipeline.open({n: committed.get(n) for n in partitions}, ends, losses)
            points = self._pipeline.checkpoints
            self._committed = {n: min(at.confirmed, committed.get(n, (0, ""))[0]) for n, at in points.items()}
            await self._thread.with_client(lambda c: [c.seek(tp, points[tp.partition].expected) for tp in sources])
        except _FORBIDDEN as error:
            raise _not_allowed(error) from None
        except KAFKA_TROUBLE:
            self._rejoin()
        if self._membership.phase is Phase.OPENING:
            self._enter(Phase.RUNNING)
            log.info("Worker ready", partitions=sorted(partitions))

    def _sources(self) -> frozenset[TopicPartition]:
        return frozenset(TopicPartition(self._topics.deliveries, n) for n in self._membership.partitions)

    # Fetching

    async def _drain_messages(self, fetcher: Any) -> None:
        with exit_on_error(self._pipeline.store.directory):
            while not fetcher.should_stop:
                self._changed.clear()
                async with self._turn:
                    has_work = await self._take_turn()
                if not has_work:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._changed.wait(), 0.25)

    async def _take_turn(self) -> bool:
        membership = self._membership
        if membership.phase is Phase.OPENING:
            await self._open()
        if (is_serving := membership.is_serving) and await self._pipeline.resend_expired():
            return True
        wanted = self._sources() if is_serving else self._restoring
        if not wanted:
            return False
        try:
            fetched = await self._thread.with_client(lambda client: fetch(client, wanted))
        except _FORBIDDEN as error:
            raise _not_allowed(error) from None
        if membership.phase is Phase.RESTORING:
            for place, records in fetched.items():
                await self._hand_over(place, Batch({place.partition: records}))
        elif membership.phase is Phase.RUNNING and fetched:
            batch = Batch({place.partition: records for place, records in fetched.items()})
            if not await self.app.topic_monitor.follows_on(batch.records):
                self._rejoin()
            elif membership.phase is Phase.RUNNING:
                await self._hand_over(next(iter(fetched)), batch)
                await batch.settled.wait()
        return True

    async def _hand_over(self, place: TopicPartition, batch: Batch) -> None:
        """The message stands at its last record's offset, which is how Faust's recovery measures progress."""
        offset, generation = batch.records[place.partition][-1].offset, self.app.consumer_generation_id
        await self.callback(Message(*place, offset, 0.0, 0, None, None, batch, None, 0, 0, generation_id=generation))

    def on_buffer_full(self, tp: TP) -> None:
        """Fault: Faust's back pressure reactivates paused partitions. Taking turns needs none."""

    def on_buffer_drop(self, tp: TP) -> None:
        pass

    # Committing

    async def force_commit(self, topics: object = None, start_new_transaction: bool = True) -> bool:
        """Commits the pipeline's checkpoints. A commit that fails costs a replay and nothing else.

        Faults: Faust commits what the agent has been handed, even if the agent raised, and even if what
        it sent is still queued or has failed.
        """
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
        self._committed |= {place.partition: offset for place, (offset, _) in due.items()}
        return True

    async def verify_all_partitions_active(self) -> None:
        """Faust's check only logs, and itself fails during a rebalance. The watchdog has its job."""

    # For the watchdog

    async def ends(self, topics: list[str]) -> dict[tuple[str, int], int]:
        """Where this worker's partitions of the topics end."""
        places = [TopicPartition(topic, n) for topic in topics for n in self._membership.partitions]
        return dict(await self._thread.with_client(lambda client: client.end_offsets(places))) if places else {}

    async def commits(self) -> dict[int, tuple[int, str]]:
        """The group's committed offset and its metadata, for those of this worker's partitions that have one."""
        sources = self._sources()
        offsets = await self._thread.with_client(lambda client: client._coordinator.fetch_committed_offsets(sources))
        return {place.partition: at for place, at in offsets.items() if at.offset >= 0}

    async def check_group(self) -> None:
        """Fault: after an error aiokafka's coordinator waits for it to be collected, which Faust never does."""

        def collect(client: Any) -> None:
            try:
                client._coordinator.check_errors()
            except _FORBIDDEN as error:
                raise _not_allowed(error) from None
            except errors.InvalidSessionTimeoutError:
                raise NeedsOperatorError("Kafka does not allow this FISCALSTREAM_SESSION_TIMEOUT: change it") from None
            except errors.KafkaError:
                if client._coordinator._coordination_task.done():
                    raise

        await self._thread.with_client(collect)


def _not_allowed(error: Exception) -> NeedsOperatorError:
    return NeedsOperatorError(f"Kafka does not allow us this ({error}): `fiscalstream topics` prints the ACLs")
