"""A load generator that costs little: ready-made requests, written to raw sockets on loopback."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from benchmarks.checks import WrongOutputError

_ANSWER_SECONDS = 120


class Load:
    """Sends each request once. One that finds no free connection waits, and the wait counts against it."""

    def __init__(self, requests: Sequence[bytes]) -> None:
        self.due = [0.0] * len(requests)  # by time.perf_counter
        self.answered = [0.0] * len(requests)
        self._requests, self._open = requests, len(requests)
        self._free: list[_Connection] = []
        self._waiting: deque[int] = deque()
        self._done = asyncio.get_running_loop().create_future()

    async def run(self, port: int, connections: int, per_second: float = float("inf")) -> float:
        """At a fixed rate, whatever the answers do, or else as fast as they come. Returns the seconds taken."""
        loop, transports = asyncio.get_running_loop(), []
        try:
            for _ in range(connections):
                transport, connection = await loop.create_connection(lambda: _Connection(self), "127.0.0.1", port)
                transports.append(transport)
                self._free.append(connection)
            began = time.perf_counter()
            for n in range(len(self._requests)):
                self.due[n] = due = began + n / per_second
                while (early := due - time.perf_counter()) > 0:
                    await asyncio.sleep(max(early, 0.001))  # uvloop would spin on anything shorter
                if self._free:
                    self._free.pop().send(n, self._requests[n])
                else:
                    self._waiting.append(n)
            await asyncio.wait_for(self._done, _ANSWER_SECONDS)
            return max(self.answered) - began
        finally:
            for transport in transports:
                transport.close()

    def on_answer(self, connection: "_Connection", n: int) -> None:
        self.answered[n] = time.perf_counter()
        self._open -= 1
        if self._waiting:
            following = self._waiting.popleft()
            connection.send(following, self._requests[following])
        else:
            self._free.append(connection)
        if not self._open:
            self._done.set_result(None)

    def fail(self, why: str) -> None:
        if not self._done.done():
            self._done.set_exception(WrongOutputError(why))


class _Connection(asyncio.Protocol):
    """Parses only one kind of answer: a 200 with no body."""

    def __init__(self, load: Load) -> None:
        self._load, self._head, self._request = load, b"", -1

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def send(self, n: int, request: bytes) -> None:
        self._request = n
        self._transport.write(request)

    def data_received(self, data: bytes) -> None:
        head = self._head = self._head + data
        if b"\r\n\r\n" in head:
            self._head = b""
            if head.startswith(b"HTTP/1.1 200") and head.endswith(b"\r\n\r\n"):
                self._load.on_answer(self, self._request)
            else:
                self._load.fail(f"a request was answered {head.splitlines()[0].decode()}")

    def connection_lost(self, exc: Exception | None) -> None:
        self._load.fail("the server closed a connection")
