"""Where an authentic delivery goes: to Kafka while that answers in time, and otherwise to the spool."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Literal

from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.logs import RateLimitedLog, describe, log
from ingress.async_queue import DISK_ERRORS, AsyncDiskQueue
from ingress.batcher import Batcher
from ingress.disk_queue import DiskQueue

# A request waits for at most two sends and then the spool, and TF Fiscal gives up after 10 s.
_SEND_SECONDS = 2

Spool = AsyncDiskQueue[DiskQueue, Delivery, bool]


def write_to_spool(spool: DiskQueue, deliveries: list[Delivery]) -> list[bool | None]:
    stored = spool.put([(delivery, "") for delivery in deliveries])
    return [True if index < stored else None for index in range(len(deliveries))]


class Sink:
    def __init__(self, connect: Callable[[], Awaitable[Publisher]], spool: Spool) -> None:
        self._connect = connect
        self._spool = spool
        self._publisher: Publisher | None = None
        self._published_to = 0  # the id of the last spool entry that Kafka has confirmed
        self._failed = asyncio.Event()
        self._batcher = Batcher(self._publish)
        self._log = RateLimitedLog()
        self.has_tried = asyncio.Event()

    @property
    def is_connected(self) -> bool:
        return self._publisher is not None

    @property
    def installation(self) -> Installation | None:
        return self._publisher.installation if self._publisher else None

    async def store(self, delivery: Delivery) -> Literal["published", "spooled"] | None:
        """On return the delivery is in Kafka or synced to the spool, or else the result is None."""
        if self._publisher and await self._batcher.add(delivery):
            return "published"
        return "spooled" if await self._spool.put(delivery) else None

    async def run(self) -> None:
        """Keeps a connection to Kafka and the spool drained, until cancelled. Whatever fails is logged and retried."""
        while True:
            try:
                async with aclosing(await self._connect()) as publisher:
                    await self._serve(publisher)
            except Exception as error:
                self._log.warn("Deliveries go to the spool until Kafka takes them", cause=describe(error))
            self.has_tried.set()
            await asyncio.sleep(1)

    async def _serve(self, publisher: Publisher) -> None:
        self.has_tried.set()
        await self._drain_some(publisher)  # a trial before requests depend on it: a broker may connect yet be slow
        self._failed.clear()
        self._publisher = publisher
        log.info("Publishing to Kafka", topic=publisher.installation.topics.deliveries)
        try:
            while not self._failed.is_set():
                if not await self._drain_some(publisher):
                    await publisher.check_topic()
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._failed.wait(), 1)
        finally:
            self._publisher = None

    async def _drain_some(self, publisher: Publisher) -> bool:
        """A delivery leaves the spool only after Kafka has confirmed it.

        Deleting from SQLite needs free space too. So the position is kept in memory: otherwise a full
        disk would make us send the first page again and again, and never the rest.
        """
        page, removed = None, 0
        try:
            page = await self._spool.call(lambda spool: spool.oldest(self._published_to))
            if page:
                await publisher.publish(entry.delivery for entry in page)
                self._published_to = page[-1].id
            removed = await self._spool.call(lambda spool: spool.remove_some(self._published_to))
        except DISK_ERRORS as error:
            self._log.warn("The spool cannot be drained: free or fix its disk", error=error)
        return bool(page or removed)

    async def _publish(self, deliveries: list[Delivery]) -> list[bool]:
        if self._publisher is None:
            return []
        try:
            async with asyncio.timeout(_SEND_SECONDS):
                await self._publisher.publish(deliveries)
        except Exception as error:  # on any error the deliveries go to the spool
            cause = TryAgainError("Kafka is slow or away") if isinstance(error, TimeoutError) else error
            self._log.warn("Deliveries go to the spool until Kafka takes them", cause=describe(cause))
            self._publisher = None
            self._failed.set()
            return []
        return [True] * len(deliveries)
