"""Many requests, one write."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
_BUSY = 8  # items in one write
_LINGER_SECONDS = 0.01


class Batcher(Generic[Item]):
    """Writes at once when idle, and gathers what comes during one write for the next.

    `write` returns how many of the items, from the first on, are now durable.
    """

    def __init__(self, write: Callable[[list[Item]], Awaitable[int]]) -> None:
        self._write = write
        self._items: list[Item] = []
        self._waiters: list[asyncio.Future[bool]] = []
        self._writing: asyncio.Task[None] | None = None

    def add(self, item: Item) -> "asyncio.Future[bool]":
        """Resolves to whether the item is durable."""
        loop = asyncio.get_running_loop()
        self._items.append(item)
        self._waiters.append(waiter := loop.create_future())
        if self._writing is None or self._writing.done():
            self._writing = loop.create_task(self._write_all())
        return waiter

    async def _write_all(self) -> None:
        while self._items:
            items, waiters, written = self._items, self._waiters, 0
            self._items, self._waiters = [], []
            try:
                written = await self._write(items)
            finally:
                for index, waiter in enumerate(waiters):
                    if not waiter.done():
                        waiter.set_result(index < written)
            if len(items) >= _BUSY:  # a write costs as much as ten requests whatever its size, so make the next larger
                await asyncio.sleep(_LINGER_SECONDS)
