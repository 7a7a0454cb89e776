"""The product's commands as child processes, on loopback."""

import os
import random
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

COMMAND = [sys.executable, "-m", "fiscalstream_cli"]


def free_port():
    """A free port whose successor is free too, below the range that clients draw from."""
    while True:
        port = random.SystemRandom().randrange(12000, 24000, 2)
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            return port


def environment(**settings):
    """This process's environment with no settings but the given ones, named without their prefix."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FISCALSTREAM_")}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # hundreds of processes would each compile the project again
    return kept | {f"FISCALSTREAM_{name}": str(value) for name, value in settings.items() if value is not None}


def patched(patch):
    """The command, after running some Python in its process: how a test makes a broken or a later build."""
    return [sys.executable, "-c", f"{patch}\nfrom fiscalstream_cli.main import run\nrun()"] if patch else COMMAND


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
            self.process = subprocess.Popen(
                self.command(), env=self.env, cwd=self.directory.parent, stdout=log, stderr=log, start_new_session=True
            )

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
