"""Starts Python programs by forking a process that has done their imports, which are most of a program's cost.

A forked program is a process like any other: it has its own session, environment and signals, and exits as
Python does. `multiprocessing`'s fork server would import pytest's main module in each, and skip their exit handlers.
"""

import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress


@contextmanager
def serving(address, modules, env):
    """Any process can `fork` at the socket `address`. The server imports `modules` when it is first asked.

    It ends with the block, or with this process. A program ends with the process that asked for it.
    """
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, str(listener.fileno()), *modules],
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with server:
        yield


def fork(address, arguments, env, cwd, stdin, stdout, stderr):
    """Runs `python` with these arguments, on three open files."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [b"."], [file.fileno() for file in (stdin, stdout, stderr)])
    connection.sendall(json.dumps([arguments, env, str(cwd)]).encode() + b"\n")
    return Forked(arguments, connection)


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


def _is_asked(listener):
    """Waits for a request. False once the owner has closed our standard input, or has died."""
    return sys.stdin not in select.select([listener, sys.stdin], [], [])[0]


def _serve(listener):
    """Returns only in a program's own process, with its arguments."""
    signal.signal(signal.SIGCHLD, _reap)
    while _is_asked(listener):
        with listener.accept()[0] as connection:
            if os.fork() == 0:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                if pid := os.fork():
                    _report_exit(pid, connection)
                return _take_request(connection)
    os._exit(0)


def _reap(*_):
    """Ignoring SIGCHLD would do too, but `time` would then miss the programs' CPU."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _report_exit(pid, connection):
    """Only a process's parent learns its exit status, so each program has a parent that passes it on."""

    def kill_when_abandoned():
        hang_up = select.poll()
        hang_up.register(connection, select.POLLHUP)
        hang_up.poll()
        if status is None:  # what a program leaves behind is for its test to find
            os.killpg(pid, signal.SIGKILL)

    status = None
    threading.Thread(target=kill_when_abandoned, daemon=True).start()
    try:
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        connection.sendall(status.to_bytes(4, signed=True))
    finally:
        os._exit(0)


def _take_request(connection):
    descriptors = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as request:
        arguments, env, cwd = json.loads(request.readline())
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    connection.sendall(os.getpid().to_bytes(4, signed=True))
    return arguments


def _run_as_python_would(arguments):
    match arguments:
        case ["-u", *rest]:
            sys.stdout.reconfigure(line_buffering=True)
            _run_as_python_would(rest)
        case ["-m", module, *rest]:
            sys.argv = [module, *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *rest]:
            sys.argv = ["-c", *rest]
            exec(code, {"__name__": "__main__"})
        case [script, *_]:
            sys.argv = arguments
            runpy.run_path(script, run_name="__main__")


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


if __name__ == "__main__" and _is_asked(listener := socket.socket(fileno=int(sys.argv[1]))):
    gc.set_threshold(100_000)  # imports and a program's start make little garbage
    for module in sys.argv[2:]:
        importlib.import_module(module)
    _do_what_each_command_would()
    gc.freeze()  # or each fork would copy every page that the collector visits
    _run_as_python_would(_serve(listener))
