"""How far a subscriber has got, and telling Kafka so."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition

from fiscalstream.kafka.connection import KAFKA_TROUBLE

_EVERY_SECONDS = 1
_COMMIT_SECONDS = 5


class Progress(ConsumerRebalanceListener):  # type: ignore[misc]
    """Commits what `handled` was told of, never the consumer's own position, which runs one record ahead."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._uncommitted: dict[TopicPartition, int] = {}

    def handled(self, record: Any) -> None:
        self._uncommitted[TopicPartition(record.topic, record.partition)] = record.offset + 1

    async def commit(self) -> None:
        """A commit that fails costs only repeats, so it is left for the next one."""
        self._forget_all_but(self._consumer.assignment())
        offsets = dict(self._uncommitted)
        if not offsets:
            return
        with suppress(*KAFKA_TROUBLE):
            async with asyncio.timeout(_COMMIT_SECONDS):
                await self._consumer.commit(offsets)
            self._uncommitted = {place: n for place, n in self._uncommitted.items() if n != offsets.get(place)}

    async def keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            await self.commit()

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        await self.commit()

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        # A caller that blocks for longer than the session is put out of the group before it can commit.
        # Going back to the last commit would hand it the same change for ever.
        self._forget_all_but(assigned)
        for place, offset in self._uncommitted.items():
            self._consumer.seek(place, offset)

    def _forget_all_but(self, ours: set[TopicPartition]) -> None:
        self._uncommitted = {place: n for place, n in self._uncommitted.items() if place in ours}
