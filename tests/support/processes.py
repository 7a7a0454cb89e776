"""The product's commands as child processes, on loopback."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from itertools import cycle
from pathlib import Path
from unittest import mock

from tests.support import fork_server
from tests.support.ports import free_port

COMMAND = [sys.executable, "-m", "fiscalstream_cli"]
# By fork server. Forks of one server share its hash seed, so workers alternate between two: a result that depends
# on the order of a set still differs from one start to the next.
_PRELOADED = {
    "worker-1": ["streams.service"],
    "worker-2": ["streams.service"],
    "other": ["ingress.service", "archiver.service", "fiscalstream.client.lookups", "fiscalstream.client.subscription"],
}
_worker_servers = cycle(("worker-1", "worker-2"))


def environment(**settings):
    """This process's environment with no settings but the given ones, named without their prefix."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FISCALSTREAM_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the project again
    return kept | {f"FISCALSTREAM_{name}": str(value) for name, value in settings.items() if value is not None}


class BeforeImports(str):
    """A patch that has no effect once the product is imported, so that its command needs a new interpreter."""


def patched(patch):
    """The command, after running some Python in its process: how a test makes a broken or a later build."""
    if not patch:
        return COMMAND
    return [sys.executable, "-c", type(patch)(f"{patch}\nfrom fiscalstream_cli.main import run\nrun()")]


@contextmanager
def forking():
    """Within it, `start` forks Python programs: in this process, and in any that inherits its environment."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="forks-"))
        for name, modules in _PRELOADED.items():
            stack.enter_context(fork_server.serving(f"{directory}/{name}", modules, environment()))
        stack.enter_context(mock.patch.dict(os.environ, TEST_FORK_SERVERS=directory))
        yield


def start(command, env, cwd, stdout, stderr, stdin=None):
    """Starts a command in a session of its own, on open files."""
    servers, (program, *arguments) = os.environ.get("TEST_FORK_SERVERS"), map(os.fspath, command)
    with open(os.devnull) as nothing:
        files = {"stdin": stdin or nothing, "stdout": stdout, "stderr": stderr}
        if not servers or program != sys.executable or _needs_new_interpreter(arguments, env):
            return subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **files)
        server = next(_worker_servers) if arguments[2:3] == ["worker"] else "other"
        return fork_server.fork(f"{servers}/{server}", arguments, env, cwd, **files)


def run(command, env, cwd, stdin=""):
    """A command that ends by itself, with its output as text. `stdin` comes through a pipe."""
    reading, writing = os.pipe()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        with open(reading) as pipe:
            process = start(command, env, cwd, stdout, stderr, pipe)
        try:
            with suppress(BrokenPipeError), open(writing, "w") as pipe:
                pipe.write(stdin)
            status = process.wait(120)
        finally:
            process.kill()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(command, status, stdout.read(), stderr.read())


def _needs_new_interpreter(arguments, env):
    is_patched_early = any(isinstance(argument, BeforeImports) for argument in arguments)
    return is_patched_early or _read_at_start(env) != _USUAL_AT_START


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(("PYTHON", "LANG", "LC_", "LD_", "TZ"))}


_USUAL_AT_START = _read_at_start(environment())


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
            self.process = start(self.command(), self.env, self.directory.parent, log, log)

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
