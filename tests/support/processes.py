"""The product's commands as child processes, on loopback."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path

from tests.support.fork_server import ForkServer
from tests.support.ports import free_port

COMMAND = [sys.executable, "-m", "fiscalstream_cli"]


def environment(**settings):
    """This process's environment with no settings but the given ones, named without their prefix."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FISCALSTREAM_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the project again
    return kept | {f"FISCALSTREAM_{name}": str(value) for name, value in settings.items() if value is not None}


class AfterImports(str):
    """A patch that also works once the worker's modules are imported, which lets its command be a fork."""


def patched(patch):
    """The command, after running some Python in its process: how a test makes a broken or a later build."""
    return [sys.executable, "-c", f"{patch}\nfrom fiscalstream_cli.main import run\nrun()"] if patch else COMMAND


class Launcher:
    """Starts a command in a session of its own: as a new process, or within `forking` as a fork where it can be."""

    def __init__(self):
        self._servers = None
        # Forks of one server share its hash seed. Workers alternate between two, so that a result which depends on
        # the order of a set still differs from one start to the next.
        self._turns = cycle((0, 1))

    @contextmanager
    def forking(self):
        self._servers = {}
        try:
            yield
        finally:
            for server in self._servers.values():
                server.close()
            self._servers = None

    def start(self, command, env, cwd, stdout, stderr, patch=""):
        """Never forks with a patch that must run before the imports, or with other interpreter settings."""
        if self._servers is not None and isinstance(patch, AfterImports):
            command = COMMAND + command[len(patched(patch)) :]
        is_usual = command[: len(COMMAND)] == COMMAND and _read_at_start(env) == _read_at_start(environment())
        if self._servers is None or not is_usual:
            return subprocess.Popen(command, env=env, cwd=cwd, stdout=stdout, stderr=stderr, start_new_session=True)
        arguments = command[len(COMMAND) :]
        module, turn = ("streams.service", next(self._turns)) if arguments[:1] == ["worker"] else ("ingress.service", 0)
        if (module, turn) not in self._servers:
            self._servers[module, turn] = ForkServer([module], environment())
        return self._servers[module, turn].fork(arguments, env, cwd, stdout, stderr, patch or "")


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ"))}


launcher = Launcher()


class Service:
    """One command in a process group of its own. Its output goes to a file beside its data directory."""

    def __init__(self, name, directory: Path, env, patch=None):
        self.name, self.directory, self.env, self.patch = name, directory, env, patch
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_file = directory.with_suffix(".log")
        self.start()

    def command(self):
        return [*patched(self.patch), self.name, "--port", str(self.port), "--data-dir", str(self.directory)]

    def start(self):
        with self.log_file.open("ab") as log:
            self.process = launcher.start(self.command(), self.env, self.directory.parent, log, log, self.patch)

    @property
    def alive(self):
        return self.process.poll() is None

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def send(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def stop(self, number=signal.SIGKILL):
        """Returns the exit status."""
        if self.alive:
            self.send(number)
        return self.process.wait(45)
