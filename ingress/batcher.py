"""Batching the writes of concurrent requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import zip_longest
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_BUSY = 8  # items in one write
_LINGER_SECONDS = 0.01


class Batcher(Generic[Item, Result]):
    """Writes at once when idle, and gathers what comes during one write for the next.

    `write` returns a result for each item, in order. It may stop short: the remaining items were not written.
    """

    def __init__(self, write: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._write = write
        self._items: list[Item] = []
        self._waiters: list[asyncio.Future[Result | None]] = []
        self._writing: asyncio.Task[None] | None = None

    def add(self, item: Item) -> "asyncio.Future[Result | None]":
        """Resolves to the item's result, or to None if it was not written."""
        loop = asyncio.get_running_loop()
        self._items.append(item)
        self._waiters.append(waiter := loop.create_future())
        if self._writing is None or self._writing.done():
            self._writing = loop.create_task(self._write_all())
        return waiter

    async def _write_all(self) -> None:
        while self._items:
            items, waiters = self._items, self._waiters
            self._items, self._waiters = [], []
            results: Sequence[Result] = ()
            try:
                results = await self._write(items)
            finally:
                for waiter, result in zip_longest(waiters, results):
                    if not waiter.done():
                        waiter.set_result(result)
            if len(items) >= _BUSY:  # a write costs as much as ten requests whatever its size, so make the next larger
                await asyncio.sleep(_LINGER_SECONDS)
