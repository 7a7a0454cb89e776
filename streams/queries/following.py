"""What a worker keeps for the requests that stay open: waits, and readers of the change feed."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from fiscalstream import limits
from fiscalstream.errors import TryAgainError
from streams.queries.changes import Changes
from streams.queries.issuers import SoleIssuers
from streams.queries.topic_reader import TopicReader
from streams.queries.waits import Waits


class Slots:
    def __init__(self, what: str, most: int) -> None:
        self.taken, self._what, self._most = 0, what, most

    @contextmanager
    def take(self) -> Iterator[None]:
        """Raises TryAgainError at once where none is free."""
        if self.taken >= self._most:
            raise TryAgainError(f"this worker holds its limit of {self._most:,} {self._what}: ask another, or later")
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1


class Following:
    def __init__(self, changelog: TopicReader, status: TopicReader, history_id: str) -> None:
        self.waits, self.changes = Waits(changelog), Changes(status, history_id)
        self.sole_issuers = SoleIssuers()
        self.wait_slots, self.stream_slots = Slots("waits", limits.WAITS), Slots("streams", limits.STREAMS)

    async def run(self) -> None:
        """Until it is cancelled, which ends every wait with TryAgainError."""
        await asyncio.gather(self.waits.tail.run(), self.changes.tail.run())
