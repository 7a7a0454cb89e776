"""Faust's recovery, partition by partition: it restores active partitions and keeps standbys up to date.

Faust's own restores all partitions before it runs any, through the group's consumer, whose rebalances
drop records. This one follows the changelog on a consumer of its own, as Kafka Streams does, and has
each active partition opened as soon as its store reaches the changelog's end.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition
from faust.tables import manager, recovery
from faust.types import TP
from mode import Service

from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading
from fiscalstream.kafka.losses import Losses
from fiscalstream.logs import RateLimitedLog, describe, log
from fiscalstream.retries import retry
from streams.processor import checkpoint
from streams.runtime.assignment import Assignment, Report, acceptable_lag
from streams.runtime.fatal import exit_on_error, refusing_if_forbidden
from streams.runtime.membership import Membership
from streams.runtime.workarounds.fetch import FETCH_OPTIONS, FETCH_WAIT_SECONDS, SMALL_FETCH, fetch
from streams.store.store import Store

_SLICE_ROWS = 200  # about 20 ms of work, which is how long a running partition or a query waits for its turn
_STANDBY_GAP_SECONDS = 0.4  # after a small fetch: nobody waits for a standby, and larger ones cost less
_REBALANCE_GAP_SECONDS = 1.5  # so that the pauses of two rebalances do not add up


class Recovery(recovery.Recovery):
    app: Any

    def __init__(self, app: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(app, *args, **kwargs)
        self._membership: Membership = app.membership
        self._store: Store = app.pipeline.store
        self._topics = app.pipeline.installation.topics
        self._changelog = [TopicPartition(self._topics.rows, n) for n in range(app.pipeline.installation.partitions)]
        self._acceptable_lag = acceptable_lag(len(self._changelog))
        self._ends: dict[int, int] = {}
        self._positions: dict[int, int] = {}  # the consumer's, for each partition that it has been following
        # Stores from before this process, until their last record has been compared with the changelog's.
        self._unverified = set(self._store)
        self._adopted: Assignment | None = None
        self._adopted_at, self._has_asked_to_rebalance = 0.0, False

    def lag(self, partition: int) -> int:
        """The rows that its store is known to lack."""
        store = self._store.get(partition)
        return max(0, self._ends.get(partition, 0) - (store.progress.end if store else 0))

    def report(self) -> Report:
        assignment = self._membership.assignment
        return Report(
            url=self._membership.url,
            offsets={n: store.progress.end for n, store in self._store.items()},
            ends=self._ends,
            planned_actives=assignment.planned_actives,
            planned_standbys=assignment.planned_standbys,
        )

    async def on_rebalance(self, assigned: set[TP], revoked: set[TP], newly: set[TP], generation_id: int = 0) -> None:
        """The stream resumes at once, since the consumer hands it records of open partitions only."""
        with exit_on_error(self._store.directory):  # this makes the stores of new partitions
            await super().on_rebalance(assigned, revoked, newly, generation_id)
        self._membership.assign(self.app.assignor.assignment)
        self.completed.set()
        self.app.flow_control.resume()
        self.app.consumer.resume_flow()
        self.app.on_rebalance_end()

    @Service.task  # type: ignore[untyped-decorator]
    async def _restart_recovery(self) -> None:
        """`_slurp_changelogs` does this too, so that no partition is opened while rows are applied to it."""

    @Service.task  # type: ignore[untyped-decorator]
    async def _slurp_changelogs(self) -> None:
        waiting = RateLimitedLog()
        with exit_on_error(self._store.directory):
            await retry(
                self._read_changelog,
                on=KAFKA_TROUBLE,
                every=FETCH_WAIT_SECONDS,
                on_retry=lambda error: waiting.warn("Recovery is waiting for Kafka", cause=describe(error)),
            )

    async def _read_changelog(self) -> None:
        with refusing_if_forbidden():
            async with reading(self.app.settings, auto_offset_reset="earliest", **FETCH_OPTIONS) as consumer:
                consumer.assign(self._changelog)
                consumer.pause(*self._changelog)
                self._positions = {}
                while True:
                    await self._take_turn(consumer)

    async def _take_turn(self, consumer: Any) -> None:
        membership, assignment = self._membership, self._membership.assignment
        self.signal_recovery_start.clear()
        restoring: frozenset[int] = frozenset()
        if not membership.is_rebalancing and not membership.is_stopping:
            if assignment is not self._adopted:
                await self._adopt(assignment)
                return
            restoring = assignment.actives - self.app.pipeline.checkpoints.keys()
            if restored := {n for n in restoring if not self.lag(n) and n not in self._unverified}:
                self._ends |= await self.app.consumer.open(restored, assignment)
                return
            self._note_progress(assignment)
        if followed := restoring or assignment.standbys:  # deliveries wait for the former
            if 0 < await self._follow(consumer, followed) < SMALL_FETCH and not restoring:
                await self._rest(_STANDBY_GAP_SECONDS)
        else:
            consumer.pause(*self._changelog)
            await self._rest(FETCH_WAIT_SECONDS)

    async def _rest(self, seconds: float) -> None:
        """A rebalance ends it."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.signal_recovery_start.wait(), seconds)

    async def _adopt(self, assignment: Assignment) -> None:
        """Learns where the changelog ends, and frees the disk of the partitions that have gone elsewhere."""
        assigned, monitor = assignment.actives | assignment.standbys, self.app.topic_monitor
        starts, ends = await asyncio.gather(monitor.starts(self._changelog), monitor.ends(self._changelog))
        self._ends = {n: end for (_, n), end in ends.items()}
        for n in assigned:
            checkpoint.check_our_topics(self._topics, n, {}, self._store[n].progress, ends, Losses(starts))
            if starts[self._changelog[n]] == self._store[n].progress.end:  # there is no record to compare
                self._unverified.discard(n)
        for n in self._store.keys() - assigned:
            if assignment is self._membership.assignment and not self._membership.is_rebalancing:
                await self._store.drop(n)
        self._adopted, self._adopted_at, self._has_asked_to_rebalance = assignment, time.monotonic(), False
        log.info("Partitions assigned", active=sorted(assignment.actives), standby=sorted(assignment.standbys))

    def _note_progress(self, assignment: Assignment) -> None:
        """Asks for a rebalance once the warming copies have caught up, and reports readiness once all have.

        Both wait a moment after the last rebalance. Readiness counts too, since it lets the next worker be restarted.
        """
        membership = self._membership
        if len(assignment.owners) > 1 and time.monotonic() < self._adopted_at + _REBALANCE_GAP_SECONDS:
            return
        is_warm = all(self.lag(n) <= self._acceptable_lag // 2 for n in assignment.warming)
        if assignment.warming and is_warm and not self._has_asked_to_rebalance:
            self._has_asked_to_rebalance = True
            self.app.consumer.request_rebalance()
        is_current = all(self.lag(n) <= self._acceptable_lag and n not in self._unverified for n in assignment.standbys)
        is_ready = assignment.is_settled and is_current and membership.serves(assignment.actives)
        if is_ready and not membership.has_caught_up:
            membership.has_caught_up = True
            log.info("Worker ready", partitions=sorted(assignment.actives))

    async def _follow(self, consumer: Any, partitions: frozenset[int]) -> int:
        """Applies the next rows of partitions that are not open, and returns how many."""
        for n in partitions:
            if self._positions.get(n) != (end := self._store[n].progress.end):
                consumer.seek(self._changelog[n], max(0, end - 1))  # the store compares that record with its last
                self._positions[n] = end
        fetched = await fetch(consumer, frozenset(self._changelog[n] for n in partitions), _SLICE_ROWS)
        self.app.tables["rows"].apply_changelog_batch(fetched.items())
        for tp in fetched:
            self._unverified.discard(tp.partition)
            self._positions[tp.partition] = self._store[tp.partition].progress.end
            self._ends[tp.partition] = consumer.highwater(tp)
        await asyncio.sleep(0.001 if self._membership.running else 0)  # 0 would let other tasks take one step only
        return sum(map(len, fetched.values()))


class TableManager(manager.TableManager):
    def __init__(self, app: Any, **kwargs: Any) -> None:
        super().__init__(app, **kwargs)
        self._recovery = Recovery(app, self, beacon=self.beacon, loop=self.loop)

    async def on_start(self) -> None:
        """As Faust's, less a second's sleep."""
        await self._update_channels()
        await self.recovery.start()
