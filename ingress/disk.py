"""A shelf as the running ingress uses it: off the event loop, with requests sharing a commit."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import ParamSpec, TypeVar

from fiscalstream.delivery import Delivery
from fiscalstream.logs import Sparingly
from ingress.batcher import Batcher
from ingress.shelf import Shelf

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Disk:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self.depth = self.size = 0
        self._writable = True
        self._thread = ThreadPoolExecutor(1)
        self._batcher = Batcher(self._write)
        self._log = Sparingly()

    @property
    def has_room(self) -> bool:
        return self._writable and self.size < self.shelf.limit

    def keep(self, delivery: Delivery, note: str = "") -> "asyncio.Future[bool]":
        """Resolves to True once the delivery is synced to the disk, and to False if it cannot be."""
        return self._batcher.add((delivery, note))

    async def call(
        self, function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        """Runs on the one thread that may touch the shelf."""
        return await asyncio.wrap_future(self._thread.submit(function, *args, **kwargs))

    async def refresh(self) -> None:
        """Takes in what other processes have changed, and whether a failed disk works again."""
        try:
            self.depth, self.size = await self.call(lambda: (sum(self.shelf.counts().values()), self.shelf.size()))
            if not self._writable:
                await self.call(self.shelf.try_writing)
                self._writable = True
        except sqlite3.Error as error:
            self._failed(error)

    async def aclose(self) -> None:
        await self.call(self.shelf.close)
        self._thread.shutdown()

    async def _write(self, entries: list[tuple[Delivery, str]]) -> int:
        try:
            stored = await self.call(self.shelf.put, entries)
        except sqlite3.Error as error:
            self._failed(error)
            return 0
        self.depth += stored
        if stored < len(entries):
            self.size = max(self.size, self.shelf.limit)
            self._log.warn(f"{self.shelf.path} is at its limit, so deliveries get 503: empty it or raise the limit")
        return stored

    def _failed(self, error: sqlite3.Error) -> None:
        self._writable = False
        self._log.warn(f"{self.shelf.path} cannot be written: free or mend its disk", error=error)
