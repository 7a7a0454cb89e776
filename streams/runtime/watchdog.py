"""Notices a worker that is alive and gets nowhere."""

import asyncio
import threading
import time

from fiscalstream.errors import TryAgainError
from streams.processor.pipeline import Pipeline
from streams.runtime.fatal import die
from streams.runtime.lag import Lag
from streams.runtime.membership import Membership

_GRACE_SECONDS = 5  # between failing /healthz and exiting
_JOIN_SECONDS = 90  # longer than any rebalance, during which there are no heartbeats


class Watchdog:
    """A worker without Kafka is not stuck: a restart would not help it."""

    def __init__(self, stall_timeout: float, membership: Membership) -> None:
        self._stall_timeout, self._membership = stall_timeout, membership
        self._moved_at: float | None = None

    @property
    def is_stuck(self) -> bool:
        return self.seconds_still() > self._stall_timeout

    def seconds_still(self) -> float:
        moved_at = self._moved_at
        return 0 if moved_at is None else time.monotonic() - moved_at

    async def watch(self, pipeline: Pipeline, lag: Lag) -> None:
        """Processing and restoring are watched apart, so that progress in one does not hide a stall in the other."""
        threading.Thread(target=self._exit_when_stuck, daemon=True).start()
        positions: dict[str, object] = {}
        moved_at: dict[str, float] = {}
        try:
            while True:
                processed = sum(point.confirmed for point in pipeline.checkpoints.values()), pipeline.pages_resent
                restored = sum(one.progress.end for n, one in pipeline.store.items() if n not in pipeline.checkpoints)
                for job, has_backlog, position in (
                    ("processing", lag.deliveries(), processed),
                    ("restoring", lag.restoring() or lag.standby_rows(), restored),
                ):
                    if not has_backlog or position != positions.get(job) or self._is_waiting_for_kafka(lag):
                        positions[job], moved_at[job] = position, time.monotonic()
                self._moved_at = min(moved_at.values())
                await asyncio.sleep(1)
        finally:
            self._moved_at = None

    def _is_waiting_for_kafka(self, lag: Lag) -> bool:
        """Tells a worker that hangs in a rebalance from one that is cut off: Kafka still answers the first."""
        membership, since = self._membership, lag.kafka_answers_since
        is_hung = since is not None and time.monotonic() - max(since, membership.heartbeat_sent_at) > _JOIN_SECONDS
        return not membership.has_lease and not is_hung

    def _exit_when_stuck(self) -> None:
        """On a thread, because what is stuck may be the event loop. Time spent suspended does not count."""
        strikes = 0
        while strikes <= _GRACE_SECONDS:
            time.sleep(1)
            strikes = strikes + 1 if self.is_stuck else 0
        die(TryAgainError(f"no progress on a backlog for {self._stall_timeout:g} s: a restart should free it"))
