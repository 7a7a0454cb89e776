"""A subscriber's Kafka consumer, from joining its group to leaving it."""

import asyncio
from typing import Any

from aiokafka import TopicPartition

from fiscalstream.client.progress import Progress
from fiscalstream.kafka.connection import reading
from fiscalstream.settings import Settings

Offsets = dict[TopicPartition, int]


class Member:
    """An async context manager, whose consumer lives in a task of its own.

    A program that raises in or breaks out of its loop abandons the generator. `asyncio.run` waits
    for tasks to clean up but not for such a generator, so only a task can still commit and leave.
    """

    def __init__(self, settings: Settings, topic: str, group: str | None, first: Offsets) -> None:
        """`first` is where to begin if there is no group."""
        self._settings, self._topic, self._group, self._first = settings, topic, group, first
        self._started: asyncio.Future[tuple[Any, Progress]] = asyncio.Future()
        self._leaving = asyncio.Event()

    async def __aenter__(self) -> tuple[Any, Progress]:
        self._task = asyncio.create_task(self._live())
        try:
            await asyncio.wait((self._started, self._task), return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        if self._task.done():
            self._task.result()
        return self._started.result()

    async def __aexit__(self, *_: object) -> None:
        self._leaving.set()
        await asyncio.wait((self._task,))

    async def _live(self) -> None:
        session = int(self._settings.session_timeout * 1000)
        timing = {"session_timeout_ms": session, "heartbeat_interval_ms": min(3000, session // 6)}
        async with reading(self._settings, group_id=self._group, auto_offset_reset="earliest", **timing) as consumer:
            progress = Progress(consumer)
            if self._group is None:
                consumer.assign(list(self._first))
                for place, offset in self._first.items():
                    consumer.seek(place, offset)
            else:
                consumer.subscribe([self._topic], listener=progress)
            self._started.set_result((consumer, progress))
            committing = asyncio.create_task(progress.keep_committing()) if self._group else None
            try:
                await self._leaving.wait()
            except asyncio.CancelledError:
                # So were the tasks that read aiokafka's connections. It replaces only those that are closed.
                for connection in list(consumer._client._conns.values()):
                    connection.close()
                raise
            finally:
                if committing:
                    committing.cancel()
                    await progress.commit()
