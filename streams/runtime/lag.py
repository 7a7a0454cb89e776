"""How far behind a worker is."""

import asyncio
import time
from contextlib import suppress

from aiokafka import TopicPartition

from fiscalstream.kafka.connection import KAFKA_TROUBLE
from streams.runtime.app import App


class Lag:
    def __init__(self, app: App) -> None:
        self.kafka_answers_since: float | None = None
        self._app, self._membership = app, app.membership
        self._ends: dict[int, int] = {}
        self._committed: dict[int, int] = {}

    async def track(self) -> None:
        """Asks Kafka for the end offsets, since a fetch that is stuck would never report a backlog."""
        app = self._app
        while True:
            await asyncio.sleep(2)
            answers_since = None
            if actives := self._membership.assignment.actives:
                with suppress(*KAFKA_TROUBLE):
                    tps = [TopicPartition(app.pipeline.installation.topics.deliveries, n) for n in actives]
                    self._ends = {n: end for (_, n), end in (await app.topic_monitor.ends(tps)).items()}
                    if restoring := self.restoring():
                        self._committed = {n: at[0] for n, at in (await app.consumer.commits(restoring)).items()}
                    answers_since = self.kafka_answers_since or time.monotonic()
            self.kafka_answers_since = answers_since

    def restoring(self) -> frozenset[int]:
        """The active partitions that are not running yet."""
        return self._membership.assignment.actives - self._membership.running

    def total(self) -> int:
        """Of the active partitions: deliveries that are not done, and rows to restore."""
        if self._membership.is_rebalancing or not (restoring := self.restoring()):
            return self.deliveries()
        waiting = sum(max(0, self._ends.get(n, 0) - self._committed.get(n, 0)) for n in restoring)
        return self.deliveries() + max(1, waiting + self.rows_to_restore())  # it is behind before it knows how far

    def deliveries(self) -> int:
        """Of the running partitions."""
        points = self._app.pipeline.checkpoints.items()
        return sum(max(0, max(self._ends.get(n, 0), point.expected) - point.confirmed) for n, point in points)

    def rows_to_restore(self) -> int:
        return sum(map(self._app.tables.recovery.lag, self.restoring()))

    def standby_rows(self) -> int:
        return sum(map(self._app.tables.recovery.lag, self._membership.assignment.standbys))
