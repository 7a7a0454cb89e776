"""Notices a worker that is alive and gets nowhere."""

import asyncio
import threading
import time
from contextlib import suppress

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from streams.runtime.fatal import die, exit_on_error
from streams.runtime.membership import Membership, Phase
from streams.runtime.metrics import Metrics
from streams.runtime.workarounds.app import App

_GRACE_SECONDS = 5  # between failing /healthz and exiting
_JOIN_SECONDS = 90  # longer than any rebalance, during which there are no heartbeats


class Watchdog:
    """A worker without Kafka is not stuck: a restart would not help it."""

    def __init__(self, stall_timeout: float, membership: Membership, metrics: Metrics) -> None:
        self._stall_timeout, self._membership, self._metrics = stall_timeout, membership, metrics
        self._moved_at: float | None = None
        self._ends: dict[int, int] = {}
        self._committed: dict[int, int] = {}
        self._kafka_answers_since: float | None = None

    @property
    def is_stuck(self) -> bool:
        return self._seconds_still() > self._stall_timeout

    async def watch(self, app: App) -> None:
        """Also does the worker's housekeeping, once a second."""
        pipeline, membership, metrics = app.pipeline, self._membership, self._metrics
        threading.Thread(target=self._exit_when_stuck, daemon=True).start()
        before, rebalances = None, 0
        try:
            while True:
                with exit_on_error(pipeline.store.directory):
                    pipeline.store.commit()
                lag = self.lag(app)
                position = (
                    sum(point.confirmed for point in pipeline.checkpoints.values()),
                    sum(one.progress.end for one in pipeline.store.values()),
                    pipeline.pages_resent,
                )
                is_waiting = self._is_waiting_for_kafka() or (membership.is_serving and not lag)
                if is_waiting or position != before:
                    self._moved_at, before = time.monotonic(), position
                    metrics.progress.set_to_current_time()
                metrics.lag.set(lag)
                metrics.serving.set(membership.is_serving)
                metrics.partitions.set(len(membership.partitions))
                metrics.restore_remaining.set(self._rows_to_restore(app))
                metrics.rebalances.inc(membership.rebalances - rebalances)
                rebalances = membership.rebalances
                await asyncio.sleep(1)
        finally:
            self._moved_at = None

    async def ask_kafka(self, app: App) -> None:
        """Learns of a backlog by itself, since a stuck fetch would never tell of one."""
        deliveries = app.pipeline.installation.topics.deliveries
        while True:
            await asyncio.sleep(2)
            if app.tables.started:  # the last of Faust's services, after the consumer
                await app.consumer.check_group()
                answers_since = None
                with suppress(*KAFKA_TROUBLE):
                    async with asyncio.timeout(10):
                        self._ends = {n: end for (_, n), end in (await app.consumer.ends([deliveries])).items()}
                        if not app.pipeline.checkpoints:
                            self._committed = {n: at[0] for n, at in (await app.consumer.commits()).items()}
                    if self._ends:  # with no partitions, nothing was asked
                        answers_since = self._kafka_answers_since or time.monotonic()
                self._kafka_answers_since = answers_since

    def lag(self, app: App) -> int:
        if self._membership.phase in (Phase.RESTORING, Phase.OPENING) and self._membership.partitions:
            waiting = sum(max(0, end - self._committed.get(n, 0)) for n, end in self._ends.items())
            return max(1, waiting + self._rows_to_restore(app))  # it is behind even before it knows how far
        points = app.pipeline.checkpoints.items()
        return sum(max(0, max(self._ends.get(n, 0), point.expected) - point.confirmed) for n, point in points)

    def _rows_to_restore(self, app: App) -> int:
        return max(0, app.tables.recovery.active_remaining_total()) if self._membership.phase is Phase.RESTORING else 0

    def _is_waiting_for_kafka(self) -> bool:
        """A worker that hangs in a rebalance is out of touch too, but Kafka goes on answering it."""
        membership, since = self._membership, self._kafka_answers_since
        is_hung = since is not None and time.monotonic() - max(since, membership.heartbeat_sent_at) > _JOIN_SECONDS
        return not membership.has_lease and not is_hung

    def _seconds_still(self) -> float:
        moved_at = self._moved_at
        return 0 if moved_at is None else time.monotonic() - moved_at

    def _exit_when_stuck(self) -> None:
        """On a thread, because what is stuck may be the event loop. Time spent suspended does not count."""
        strikes = 0
        while strikes <= _GRACE_SECONDS:
            time.sleep(1)
            strikes = strikes + 1 if self.is_stuck else 0
        die(TryAgainError(f"no progress on a backlog for {self._stall_timeout:g} s: a restart should free it"))
