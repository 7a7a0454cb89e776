"""A subscriber's Kafka consumer, from joining its group to leaving it."""

import asyncio
from typing import Any

from fiscalstream.client.positions import Positions
from fiscalstream.kafka.connection import reading
from fiscalstream.settings import Settings

_COMMIT_EVERY_SECONDS = 1
# A group's leader assigns the partitions that its metadata shows. With aiokafka's five minutes, a topic
# that was missing when the leader last looked would stay unassigned for that long.
_METADATA_MAX_AGE_MS = 5000


class ConsumerTask:
    """An async context manager that gives a consumer, which lives in a task of its own.

    A program that raises in or breaks out of its loop abandons the generator. `asyncio.run` waits
    for tasks to clean up but not for such a generator, so only a task can still commit and leave.
    """

    def __init__(self, settings: Settings, group: str | None, positions: Positions) -> None:
        self._settings, self._group, self._positions = settings, group, positions
        self._started: asyncio.Future[Any] = asyncio.Future()
        self._leaving = asyncio.Event()

    async def __aenter__(self) -> Any:
        self._task = asyncio.create_task(self._run())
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

    async def _run(self) -> None:
        session = int(self._settings.session_timeout * 1000)
        async with reading(
            self._settings,
            group_id=self._group,
            auto_offset_reset="none",  # any other value skips expired records silently
            session_timeout_ms=session,
            heartbeat_interval_ms=min(3000, session // 6),
            metadata_max_age_ms=_METADATA_MAX_AGE_MS,
        ) as consumer:
            self._positions.attach(consumer)
            self._started.set_result(consumer)
            committing = asyncio.create_task(self._keep_committing())
            try:
                await self._leaving.wait()
            except asyncio.CancelledError:
                # `asyncio.run` has also cancelled the tasks that read aiokafka's connections.
                # Close those connections, so that aiokafka opens new ones for the last commit.
                for connection in list(consumer._client._conns.values()):
                    connection.close()
                raise
            finally:
                committing.cancel()
                await self._positions.commit()

    async def _keep_committing(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_EVERY_SECONDS)
            await self._positions.commit()
