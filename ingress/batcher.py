"""Batching the writes of concurrent requests."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import zip_longest
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
# A write costs as much as ten requests, whatever its size. So one starts at most this often, or once enough wait.
_GAP_SECONDS, _ENOUGH = 0.02, 32
_NO_GAP_SECONDS = 1


class Batcher(Generic[Item, Result]):
    """Writes at once when idle, and gathers what comes during and just after one write for the next.

    `write` returns a result for each item, in order. It may stop short: the remaining items were not written.
    """

    def __init__(self, write: Callable[[list[Item]], Awaitable[Sequence[Result]]]) -> None:
        self._write = write
        self._items: list[Item] = []
        self._waiters: list[asyncio.Future[Result | None]] = []
        self._writing: asyncio.Task[None] | None = None
        self._is_due, self._no_gap_until = asyncio.Event(), 0.0

    def add(self, item: Item) -> "asyncio.Future[Result | None]":
        """Resolves to the item's result, or to None if it was not written."""
        loop = asyncio.get_running_loop()
        self._items.append(item)
        self._waiters.append(waiter := loop.create_future())
        if self._writing is None or self._writing.done():
            self._writing = loop.create_task(self._write_all())
        if len(self._items) == _ENOUGH:
            self._is_due.set()
        return waiter

    async def _write_all(self) -> None:
        loop = asyncio.get_running_loop()
        while self._items:
            items, waiters, began = self._items, self._waiters, loop.time()
            self._items, self._waiters = [], []
            self._is_due.clear()
            results: Sequence[Result] = ()
            try:
                results = await self._write(items)
            finally:
                for waiter, result in zip_longest(waiters, results):
                    if not waiter.done():
                        waiter.set_result(result)
            if began >= self._no_gap_until:
                timer = loop.call_at(began + _GAP_SECONDS, self._is_due.set)
                await self._is_due.wait()
                timer.cancel()
                # A lone item may come from a sender that awaits each answer, which a pause would only slow down.
                if len(self._items) == 1:
                    self._no_gap_until = began + _NO_GAP_SECONDS
