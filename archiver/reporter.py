"""Sending the archiver's reports to the deliveries topic, in batches."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing

from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.publisher import Publisher, existing_installation
from fiscalstream.logs import RateLimitedLog
from fiscalstream.retries import retry
from fiscalstream.settings import Settings

_MOST_UNSENT = 2000
_LINGER_SECONDS = 0.2


class Reporter:
    """A report that is lost in a kill costs only another download, since its job is still open."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unsent: list[tuple[Delivery, Callable[[], None]]] = []
        self.is_connected = False

    @property
    def has_room(self) -> bool:
        return len(self._unsent) < _MOST_UNSENT

    def add(self, report: Delivery, on_confirmed: Callable[[], None]) -> None:
        self._unsent.append((report, on_confirmed))

    async def run(self) -> None:
        """Waits while Kafka is away. Raises NeedsOperatorError where it refuses us."""
        warnings = RateLimitedLog()
        await retry(
            self._keep_sending,
            on=TryAgainError,
            every=1,
            on_retry=lambda error: warnings.warn("Reports wait for Kafka", error=error),
        )

    async def _keep_sending(self) -> None:
        self.is_connected = False
        if await existing_installation(self._settings) is None:  # setting one up is not the archiver's to do
            raise TryAgainError("no worker has set the topics up yet")
        async with aclosing(await Publisher.connect(self._settings)) as publisher:
            self.is_connected = True
            while True:
                if batch := self._unsent[:]:
                    await publisher.check_topic()
                    await publisher.publish(report for report, _ in batch)
                    del self._unsent[: len(batch)]
                    for _, on_confirmed in batch:
                        on_confirmed()
                await asyncio.sleep(_LINGER_SECONDS)
