"""A command as somebody runs it in a terminal, and the processes that it starts."""

import os
import signal
import tempfile
from contextlib import suppress

import psutil

from tests.support.processes import environment, patched, start
from tests.support.stack import eventually


class Terminal:
    """A context manager. Settings are named as in the environment, less the prefix."""

    def __init__(self, cwd, *arguments, patch=None, env=None, **settings):
        self._output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._seen = set()
        command, env = [*patched(patch), *map(str, arguments)], environment(**settings) | (env or {})
        self.process = start(command, env, cwd, self._output, self._output)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        print(self.text)  # pytest shows it on failure
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.wait()
        self._output.close()

    @property
    def text(self):
        return os.pread(self._output.fileno(), 1 << 20, 0).decode()

    def descendants(self):
        """Those alive, of all that it was ever seen to have."""
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                self._seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return [process for process in self._seen if _arguments(process)]

    def child(self, argument):
        return next((process for process in self.descendants() if argument in _arguments(process)), None)

    async def until(self, condition):
        def check():
            has_exited = self.process.poll() is not None
            self.descendants()
            if not (result := condition()) and has_exited:
                raise RuntimeError(f"it exited with {self.process.returncode}: {self.text}")
            return result

        return await eventually(check, timeout=400)

    async def shows(self, text):
        await self.until(lambda: text in self.text)

    async def exit_status(self):
        await self.until(lambda: self.process.poll() is not None)
        return self.process.returncode

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


def _arguments(process):
    """None of a process that has ended."""
    try:
        return process.cmdline() if process.is_running() else []
    except psutil.NoSuchProcess:
        return []
