"""Starting jobs side by side, with a limit for each host."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

from archiver.download import PER_HOST
from archiver.jobs import Job, Jobs, Waiting

# Retries have their own share, so that links which keep hanging cannot take every connection.
_SLOTS: dict[Waiting, int] = {"new": PER_HOST * 3 // 4, "retry": PER_HOST // 4}
_IDLE_SECONDS = 0.2


class Scheduler:
    """`attempt` gives the seconds for which no other job of that host is to start."""

    def __init__(
        self,
        jobs: Jobs,
        hosts: Iterable[str],
        attempt: Callable[[Job], Awaitable[float]],
        may_start: Callable[[], bool],
    ) -> None:
        self._jobs, self._attempt, self._may_start = jobs, attempt, may_start
        self._paused_until = dict.fromkeys([*hosts, ""], 0.0)
        self._running: Counter[tuple[str, Waiting]] = Counter()
        self._has_room = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._has_room.clear()
                if self._may_start():
                    self._start_jobs(tasks)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_IDLE_SECONDS):
                        await self._has_room.wait()

    def _start_jobs(self, tasks: asyncio.TaskGroup) -> None:
        for host, paused_until in self._paused_until.items():
            if paused_until <= time.monotonic():
                for state, slots in _SLOTS.items():
                    for job in self._jobs.take(state, host, slots - self._running[host, state], time.time()):
                        self._running[host, state] += 1
                        tasks.create_task(self._run_job(job, host, state))

    async def _run_job(self, job: Job, host: str, state: Waiting) -> None:
        pause = await self._attempt(job)
        self._paused_until[host] = max(self._paused_until[host], time.monotonic() + pause)
        self._running[host, state] -= 1
        self._has_room.set()
