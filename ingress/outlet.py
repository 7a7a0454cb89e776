"""Where an authentic delivery goes: to Kafka while that answers in time, and otherwise to the spool."""

import asyncio
import sqlite3
from contextlib import aclosing, suppress
from itertools import count
from typing import Literal

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.logs import Sparingly, describe, log
from fiscalstream.settings import Settings
from ingress.batcher import Batcher
from ingress.disk import Disk

# A request waits for at most two sends and then the spool, and TF Fiscal gives up after 10 s.
_SEND_SECONDS = 2


class Outlet:
    def __init__(self, settings: Settings, spool: Disk) -> None:
        self._settings = settings
        self._spool = spool
        self._publisher: Publisher | None = None
        self._published_to = 0  # an id in the spool
        self._failed = asyncio.Event()
        self._batcher = Batcher(self._publish)
        self._log = Sparingly()
        self.has_tried = asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self._publisher is not None

    async def store(self, delivery: Delivery) -> Literal["published", "spooled"] | None:
        """On return the delivery is in Kafka or synced to the spool, or else the result is None."""
        if self._publisher and await self._batcher.add(delivery):
            return "published"
        return "spooled" if await self._spool.keep(delivery) else None

    async def run(self) -> None:
        """Keeps a connection to Kafka and the spool drained, until cancelled.

        Raises NeedsOperatorError only from the first attempt, so that a bad deployment stops at once.
        Later the same fault is logged: deliveries are safer in the spool than refused.
        """
        for attempt in count():
            try:
                async with aclosing(await Publisher.connect(self._settings)) as publisher:
                    await self._serve(publisher)
            except Exception as error:
                if isinstance(error, NeedsOperatorError) and attempt == 0:
                    raise
                self._log.warn("Deliveries go to the spool until Kafka takes them", cause=describe(error))
            self.has_tried.set()
            await asyncio.sleep(1)

    async def _serve(self, publisher: Publisher) -> None:
        self.has_tried.set()
        await self._drain_some(publisher)  # a broker that lets us in may still be too slow for requests
        self._failed.clear()
        self._publisher = publisher
        log.info("Publishing to Kafka", topic=publisher.installation.topics.deliveries)
        try:
            while not self._failed.is_set():
                if not await self._drain_some(publisher):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._failed.wait(), 1)
        finally:
            self._publisher = None

    async def _drain_some(self, publisher: Publisher) -> bool:
        """A delivery leaves the spool only after Kafka has confirmed it.

        Removing takes room too. On a full disk publishing runs ahead of it, or else the first page
        would be sent again and again, and the rest never.
        """
        shelf, page, removed = self._spool.shelf, None, 0
        try:
            page = await self._spool.call(shelf.oldest, self._published_to)
            if page:
                await publisher.publish(held.delivery for held in page)
                self._published_to = page[-1].id
            removed = await self._spool.call(shelf.remove_some, self._published_to)
        except sqlite3.Error as error:
            self._log.warn(f"{shelf.path} cannot be drained: free or mend its disk", error=error)
        return bool(page or removed)

    async def _publish(self, deliveries: list[Delivery]) -> int:
        if self._publisher is None:
            return 0
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await self._publisher.publish(deliveries)
        except Exception as error:  # whatever went wrong, the spool is the answer
            cause = TryAgainError("Kafka is slow or away") if isinstance(error, TimeoutError) else error
            self._log.warn("Deliveries go to the spool until Kafka takes them", cause=describe(cause))
            self._publisher = None
            self._failed.set()
            return 0
        return len(deliveries)
