"""Starts commands by forking a process that has done their imports, which are most of a command's cost.

A forked command is a process like any other: it has its own session, environment and signals, and exits as
Python does. `multiprocessing`'s fork server would import pytest's main module in each, and skip their exit handlers.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress


class ForkServer:
    """It ends when this process does, and kills the commands that are still running."""

    def __init__(self, modules, env):
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno()), *modules],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def fork(self, arguments, env, cwd, stdout, stderr, patch=""):
        """Runs `patch`, and then `fiscalstream` with these arguments. Its output goes to two open files."""
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._requests, [b"."], [theirs.fileno(), stdout.fileno(), stderr.fileno()])
        ours.sendall(json.dumps([arguments, env, str(cwd), patch]).encode() + b"\n")
        return Forked(arguments, ours)

    def close(self):
        self._requests.close()
        self._process.wait()


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, arguments, connection):
        self.args, self.returncode, self._connection = arguments, None, connection
        self.pid = self._receive()
        self._has_exited = threading.Event()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def _receive(self):
        if not (number := self._connection.recv(4, socket.MSG_WAITALL)):
            raise RuntimeError("the fork server has ended: see its traceback on standard error")
        return int.from_bytes(number, signed=True)

    def _await_exit(self):
        with self._connection:
            self.returncode = self._receive()
        self._has_exited.set()

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if not self._has_exited.wait(timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _serve(requests):
    """Returns only in a command's own process, set up as its request asks."""
    signal.signal(signal.SIGCHLD, _reap)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            with socket.socket(fileno=descriptors[0]) as connection:
                if pid := os.fork():
                    _report_exit(pid, connection)
                return _become_command(connection, *descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
    sys.exit()


def _reap(*_):
    """Ignoring SIGCHLD would do too, but `time` would then miss the commands' CPU."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _report_exit(pid, connection):
    """Only a process's parent learns its exit status, so each command has a parent that passes it on."""

    def kill_when_abandoned():
        hang_up = select.poll()
        hang_up.register(connection, select.POLLHUP)
        hang_up.poll()
        os.killpg(pid, signal.SIGKILL)

    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(status.to_bytes(4, signed=True))
    finally:
        os._exit(0)


def _become_command(connection, stdout, stderr):
    with connection.makefile("rb") as request:
        arguments, env, cwd, patch = json.loads(request.readline())
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = arguments
    for number, descriptor in enumerate((stdout, stderr), 1):
        os.dup2(descriptor, number)
        os.close(descriptor)
    connection.sendall(os.getpid().to_bytes(4, signed=True))
    exec(patch, {})


def _do_what_each_command_would():
    """Builds the command line's parser and pydantic's deferred schemas."""
    import typer
    from pydantic import BaseModel

    from fiscalstream_cli.main import app

    command, models = typer.main.get_command(app), [BaseModel]
    typer.main.get_command = lambda _: command
    for model in models:
        models += model.__subclasses__()
        if model.__module__.startswith(("fiscalstream", "streams")):
            model.model_rebuild()
    gc.set_threshold(100_000)  # a command's start is short, and makes little garbage


if __name__ == "__main__":
    from fiscalstream_cli.main import run

    for module in sys.argv[2:]:
        importlib.import_module(module)
    _do_what_each_command_would()
    gc.freeze()  # or each fork would copy every page that the collector visits
    _serve(socket.socket(fileno=int(sys.argv[1])))
    run()
