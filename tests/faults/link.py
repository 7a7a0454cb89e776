"""A network path to Kafka that a test can break without root: a TCP proxy on loopback."""

import asyncio
from contextlib import contextmanager, suppress

_FETCH = (1).to_bytes(2)  # the API key, with which a request starts


class Link:
    """Nothing is refused or dropped. As in a real partition, bytes wait and then arrive late."""

    def __init__(self):
        self._bytes_pass, self._fetches_pass = asyncio.Event(), asyncio.Event()
        self._bytes_pass.set()
        self._fetches_pass.set()
        self._servers, self._connections = [], set()
        self._held_topic = b""

    async def to(self, port):
        """The port by which `port` is reached over this link."""

        def accept(reader, writer):
            self._connections.add(task := asyncio.create_task(self._carry(reader, writer, port)))
            task.add_done_callback(self._connections.discard)

        self._servers.append(server := await asyncio.start_server(accept, "127.0.0.1", 0))
        return server.sockets[0].getsockname()[1]

    def cut(self):
        return _closed(self._bytes_pass)

    def holding_fetches(self, topic):
        """Only requests for the topic's records wait, and whatever is behind one on its connection."""
        self._held_topic = topic.encode()
        return _closed(self._fetches_pass)

    async def aclose(self):
        for server in self._servers:
            server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _carry(self, from_client, to_client, port):
        try:
            await self._bytes_pass.wait()
            with suppress(OSError):
                from_broker, to_broker = await asyncio.open_connection("127.0.0.1", port)
                await asyncio.gather(
                    self._pump(from_client, to_broker, are_requests=True),
                    self._pump(from_broker, to_client, are_requests=False),
                )
        finally:
            to_client.close()

    async def _pump(self, reader, writer, are_requests):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                while True:
                    length = await reader.readexactly(4)
                    frame = await reader.readexactly(int.from_bytes(length))
                    if are_requests and frame.startswith(_FETCH) and self._held_topic in frame:
                        await self._fetches_pass.wait()
                    await self._bytes_pass.wait()
                    writer.write(length + frame)
                    await writer.drain()
            await self._bytes_pass.wait()  # nor does a hang-up get through
        finally:
            writer.close()


@contextmanager
def _closed(gate):
    gate.clear()
    try:
        yield
    finally:
        gate.set()
