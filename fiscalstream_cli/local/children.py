"""Child processes that never outlive their parent."""

import asyncio
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from subprocess import DEVNULL, PIPE
from typing import Any

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError

Watch = asyncio.Task[None]
_STOP_SECONDS = 25
# A shell that kills the child once this process is gone, even by kill -9: its input is our pipe, which then closes.
_GUARD = "/bin/sh", "-c", 'trap "" INT TERM HUP; read -r nothing; kill -9 "$0"'


@asynccontextmanager
async def child(name: str, command: Sequence[str], log: str, **options: Any) -> AsyncIterator[Watch]:
    """Gives a task that fails with NeedsOperatorError, pointing to `log`, if the process ends by itself.

    Leaving the block stops the process and waits for it. If this process is killed, so is that one.
    """
    process = await asyncio.create_subprocess_exec(*command, stdin=DEVNULL, **options)
    guard = None
    try:
        guard = await asyncio.create_subprocess_exec(
            *_GUARD,
            str(process.pid),
            stdin=PIPE,
            stderr=DEVNULL,
            start_new_session=options.get("start_new_session", False),
        )
        async with hosting.running(_fail_on_exit(process, name, log)) as (watch,):
            yield watch
    finally:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        for one in filter(None, (process, guard)):
            with suppress(ProcessLookupError):
                one.kill()
            await one.wait()


@contextmanager
def blocking_child(command: Sequence[str], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Like `child`, for a caller with no event loop. Ctrl-C does not reach the process, and nothing watches it."""
    process = subprocess.Popen(command, stdin=DEVNULL, start_new_session=True, **options)
    guard = None
    try:
        guard = subprocess.Popen([*_GUARD, str(process.pid)], stdin=PIPE, stderr=DEVNULL, start_new_session=True)
        yield process
    finally:
        with suppress(subprocess.TimeoutExpired):
            process.terminate()
            process.wait(_STOP_SECONDS)
        for one in filter(None, (process, guard)):
            with one:  # closes its pipe, and waits
                one.kill()


async def _fail_on_exit(process: asyncio.subprocess.Process, name: str, log: str) -> None:
    status = await process.wait()
    await asyncio.sleep(0.2)  # a signal to the whole group may have reached the child first
    how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
    raise NeedsOperatorError(f"{name} {how}: see {log}, then start again")


def exit_on_signals(outcome: int | str = 0) -> None:
    """For blocking work before the event loop: SIGTERM and Ctrl-C unwind it, which ends a `subprocess.run` too."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(outcome))
