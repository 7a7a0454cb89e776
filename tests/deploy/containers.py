"""What it takes to run a container's command with no container."""

import os
import re
import shutil
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.processes import environment, start

ROOT = Path(__file__).parents[2]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}, which .ci/tools installs")


def mover(moves):
    """A function that replaces each of `moves` in a text, trying them in their order."""
    pattern = re.compile(f"(?:{'|'.join(map(re.escape, moves))})(?!(?<=[a-z])[a-z])")  # but no part of a longer word
    return lambda text: pattern.sub(lambda found: str(moves[found[0]]), str(text))


@contextmanager
def program(command, directory, env=None):
    """Runs a command in `directory`, with its output in the file `log` there."""
    with (directory / "log").open("wb") as log:
        process = start(list(map(str, command)), environment() | (env or {}), directory, log, log)
    try:
        yield process
    finally:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # it has a process group of its own
        process.wait()
        print((directory / "log").read_text()[-3000:])  # pytest shows it on failure
