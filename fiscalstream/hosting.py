"""What every long-running command needs of its machine: a directory, a port and a way to be stopped."""

import asyncio
import errno
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fiscalstream.errors import NeedsOperatorError


class DiskUnavailableError(NeedsOperatorError):
    """The disk is full or refuses a write. What is on it is not damaged, and the same call may work later."""


@contextmanager
def exclusive(directory: Path) -> Iterator[None]:
    """Creates a private directory and locks it. The lock is released when this process ends, even by a kill."""
    lock = FileLock(directory / "lock", thread_local=False)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise NeedsOperatorError(
            f"{directory} is in use by another process: stop that one, or choose another --data-dir"
        ) from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskUnavailableError(f"{directory} cannot be written ({error.strerror}): free its disk") from None
        raise NeedsOperatorError(
            f"{directory} cannot be written ({error.strerror}): choose another --data-dir"
        ) from None
    try:
        yield
    finally:
        lock.release()


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise NeedsOperatorError(
            f"cannot listen on {host}:{port} ({cause}): stop what uses it, or choose another --port or --host"
        ) from None


def stop_signal() -> asyncio.Event:
    """Set on SIGTERM, on Ctrl-C, and when the terminal goes away unless that is ignored (nohup)."""
    stopping = asyncio.Event()
    hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else []
    for number in (signal.SIGTERM, signal.SIGINT, *hangup):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    return stopping


@asynccontextmanager
async def running(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[list["asyncio.Task[None]"]]:
    """Runs jobs beside the block, and cancels them when it ends."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        yield tasks
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def until(stopping: asyncio.Event, tasks: list["asyncio.Task[None]"]) -> None:
    """Returns once `stopping` is set. If a task fails first, raises its error."""
    stop = asyncio.create_task(stopping.wait())
    pending: set[asyncio.Task[Any]] = {stop, *tasks}
    try:
        while not stop.done():
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        stop.cancel()
