"""Ports on loopback."""

import random
import socket
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from fiscalstream.errors import NeedsOperatorError

HOST = "127.0.0.1"
_UNASSIGNED = range(24000, 32000, 7)  # below those that the system hands to outgoing connections


class Ports(NamedTuple):
    kafka: int = 9092  # and the next, for its controller
    ingress: int = 8080
    worker: int = 6066
    archiver: int = 8090  # and the next, for the demo's files

    @property
    def files(self) -> int:
        return self.archiver + 1

    @classmethod
    @contextmanager
    def reserved(cls) -> Iterator["Ports"]:
        """Free ports, which no other process is given until the block ends.

        The services bind theirs only seconds later. So the port after them is held meanwhile, as a lock.
        """
        for first in random.SystemRandom().sample(_UNASSIGNED, 100):
            with ExitStack() as held:
                try:
                    held.enter_context(socket.create_server((HOST, first + 6)))
                    ports = cls(first, first + 2, first + 3, first + 4).checked()
                except (OSError, NeedsOperatorError):
                    continue
                yield ports
                return
        raise NeedsOperatorError(f"found no free ports on {HOST}: allow listening on {_UNASSIGNED[0]} and above")

    def checked(self) -> "Ports":
        options = ("--kafka-port", "--kafka-port", "--ingress-port", "--worker-port", *["--archiver-port"] * 2)
        ports = (self.kafka, self.kafka + 1, self.ingress, self.worker, self.archiver, self.files)
        require_free(zip(ports, options, strict=True))
        return self


def require_free(wanted: Iterable[tuple[int, str]]) -> None:
    """Takes ports, each with the option that chooses it. One that is wanted twice is busy."""
    with ExitStack() as held:
        for port, option in wanted:
            try:
                held.enter_context(socket.create_server((HOST, port)))
            except OSError as error:
                cause = (error.strerror or "").partition(" (")[0]
                raise NeedsOperatorError(
                    f"cannot listen on {HOST}:{port} ({cause}): stop what uses it, or choose another {option}"
                ) from None
