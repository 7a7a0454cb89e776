"""Ports on loopback that no other test will be given, in this process or in another."""

import fcntl
import os
import random
import socket
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import gettempdir

# Below the ports that `fiscalstream dev --once` picks, and those of outgoing connections.
_UNTRIED = random.SystemRandom().sample(range(12000, 24000, 2), 6000)


@cache
def _reservations():
    """A lock on byte N of this file reserves port N, until the process ends."""
    return os.open(Path(gettempdir(), f"fiscalstream-ports-{os.getuid()}.lock"), os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """A free port whose successor is free too.

    Being free is not enough: a service binds its port seconds later and frees it during a restart, and some
    tests rely on nothing ever listening on theirs.
    """
    while True:
        port = _UNTRIED.pop()
        with suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 2, port)
            return port
