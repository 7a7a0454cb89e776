"""A disk queue as the running ingress uses it: off the event loop, with requests sharing a commit."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.hosting import DiskUnavailableError
from fiscalstream.logs import RateLimitedLog
from fiscalstream.settings import MIB
from ingress.batcher import Batcher
from ingress.disk_queue import DiskQueue

Queue = TypeVar("Queue", bound=DiskQueue)
Item = TypeVar("Item")
Result = TypeVar("Result")
Returned = TypeVar("Returned")
DISK_ERRORS = (sqlite3.Error, NeedsOperatorError)


class AsyncDiskQueue(Generic[Queue, Item, Result]):
    """Opens its file on first use, and tries again on each use until that works, so a full disk stops no start.

    `write` stores items in one transaction, and returns a result for each. That is None where there was no room.
    """

    def __init__(
        self,
        name: str,
        limit_mib: float,
        opener: Callable[[], Queue],
        write: Callable[[Queue, list[Item]], Sequence[Result | None]],
    ) -> None:
        self.name, self.limit = name, int(limit_mib * MIB)
        self.depth = self.size = 0
        self.is_writable = True
        self._opener, self._write_items = opener, write
        self._queue: Queue | None = None
        self._thread = ThreadPoolExecutor(1)
        self._batcher = Batcher(self._write)
        self._log = RateLimitedLog()

    @property
    def has_room(self) -> bool:
        return self.is_writable and self.size < self.limit

    async def start(self) -> None:
        """Raises NeedsOperatorError for a file that is damaged or of a later format, but not for a full disk."""
        try:
            await self.call(lambda _: None)
        except DiskUnavailableError as error:
            self._failed(error)

    def put(self, item: Item) -> "asyncio.Future[Result | None]":
        """Resolves once the write is synced to the disk, or to None if the item could not be stored."""
        return self._batcher.add(item)

    async def call(self, function: Callable[[Queue], Returned]) -> Returned:
        """Runs on the one thread that may touch the file. Raises one of DISK_ERRORS."""

        def run() -> Returned:
            self._queue = self._queue or self._opener()
            return function(self._queue)

        return await asyncio.wrap_future(self._thread.submit(run))

    async def refresh(self) -> None:
        """Reads the depth and size, which commands may have changed, and checks whether a failed disk works again."""
        try:
            self.depth, self.size = await self.call(lambda queue: (queue.depth(), queue.size()))
            if not self.is_writable:
                await self.call(DiskQueue.try_writing)
                self.is_writable = True
        except DISK_ERRORS as error:
            self._failed(error)

    async def aclose(self) -> None:
        if self._queue:
            await self.call(DiskQueue.close)
        self._thread.shutdown()

    async def _write(self, items: list[Item]) -> Sequence[Result | None]:
        try:
            results, self.depth = await self.call(lambda queue: (self._write_items(queue, items), queue.depth()))
        except DISK_ERRORS as error:
            self._failed(error)
            return ()
        if None in results:
            self.size = max(self.size, self.limit)
            self._log.warn(f"The {self.name} is at its limit, so deliveries get 503: empty it or raise the limit")
        return results

    def _failed(self, error: Exception) -> None:
        self.is_writable = False
        self._log.warn(f"The {self.name} cannot be written: free or fix its disk", error=error)
