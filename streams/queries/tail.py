"""Following the end of a topic for as long as some request listens, with one consumer for all of them."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress

from fiscalstream.errors import FiscalstreamError, TryAgainError
from streams.queries.topic_reader import Record, TopicReader

_START_SECONDS = 10
_IDLE_SECONDS = 60  # after this long with no listener, the topic is no longer fetched


class Listener:
    def __init__(self) -> None:
        self._woken = asyncio.Event()
        self._failure: FiscalstreamError | None = None

    def wake(self, failure: FiscalstreamError | None = None) -> None:
        self._failure = self._failure or failure
        self._woken.set()

    async def sleep(self, seconds: float) -> bool:
        """True if it has been woken since its last sleep. Raises once the tail may have missed a record."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
        if self._failure:
            raise type(self._failure)(*self._failure.args)
        was_woken = self._woken.is_set()
        self._woken.clear()
        return was_woken


class Tail:
    def __init__(
        self, topic: TopicReader, on_records: Callable[[list[Record]], None], on_stop: Callable[[], None] = lambda: None
    ) -> None:
        """`on_records` wakes the listeners concerned."""
        self.listeners: set[Listener] = set()
        self._topic, self._on_records, self._on_stop = topic, on_records, on_stop
        self._wanted = asyncio.Event()
        self._is_following = self._is_closed = False

    @asynccontextmanager
    async def listening(self) -> AsyncIterator[Listener]:
        """Every record that is written once the block has begun is passed to `on_records`."""
        if self._is_closed:
            raise TryAgainError("a worker is stopping")
        self.listeners.add(listener := Listener())
        try:
            self._wanted.set()
            if not (self._is_following or await listener.sleep(_START_SECONDS)):
                raise TryAgainError("a worker is waiting for Kafka")
            yield listener
        finally:
            self.listeners.remove(listener)

    def wake_all(self, failure: FiscalstreamError | None = None) -> None:
        for listener in self.listeners:
            listener.wake(failure)

    async def run(self) -> None:
        """Until it is cancelled, which ends every listener."""
        try:
            while await self._wanted.wait():
                try:
                    await self._follow()
                except FiscalstreamError as failure:
                    self._wanted.clear()
                    self.wake_all(failure)
        finally:
            self._is_closed = True
            self.wake_all(TryAgainError("a worker is stopping"))

    async def _follow(self) -> None:
        async with aclosing(self._topic.follow()) as fetches:
            await anext(fetches)
            self._is_following, wanted_at = True, time.monotonic()
            self.wake_all()
            try:
                async for records in fetches:
                    self._on_records(records)
                    if self.listeners:
                        wanted_at = time.monotonic()
                    elif time.monotonic() > wanted_at + _IDLE_SECONDS:
                        self._wanted.clear()
                        return
            finally:
                self._is_following = False
                self._on_stop()
