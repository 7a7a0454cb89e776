"""An HTTP server whose memory stays bounded, whatever its clients do."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from fiscalstream import limits

CONNECTIONS = 1000  # each carries one request at a time, so this also bounds the requests in flight
BODY_BYTES_IN_FLIGHT = 16 * 1024 * 1024
BODY_SECONDS = 5
IDLE_SECONDS = 75  # above the 60 s for which common proxies reuse a connection

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class _Connection(web.RequestHandler):
    """Limits the headers' total size. aiohttp limits only each one and their number, which allows half a megabyte."""

    _head_bytes = 0

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        is_before_request = not (self._messages or self._request_in_progress)
        self._head_bytes = self._head_bytes + len(data) if is_before_request else 0
        if self._head_bytes > limits.ALL_HEADERS_BYTES:
            self.force_close()


class _Server(web.Server):
    """At the limit it closes the connection that has waited longest, so idle ones cannot keep TF Fiscal out."""

    def __init__(self, handler: Handler) -> None:
        super().__init__(
            self._handle,
            access_log=None,
            auto_decompress=False,
            keepalive_timeout=IDLE_SECONDS,
            lingering_time=1,
            max_field_size=limits.HEADER_BYTES,
            max_headers=limits.HEADER_COUNT,
            max_line_size=limits.HEADER_BYTES,
            read_bufsize=16 * 1024,
        )
        self._handler = handler
        self._waiting: dict[Any, None] = {}  # connections with no whole request, longest first

    def __call__(self) -> _Connection:
        return _Connection(self, loop=self._loop, **self._kwargs)

    def connection_made(self, handler: Any, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._waiting[handler] = None
        if len(self._connections) > CONNECTIONS:
            longest = next(iter(self._waiting))
            del self._waiting[longest]
            longest.force_close()

    def connection_lost(self, handler: Any, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._waiting.pop(handler, None)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = request.protocol
        self._waiting.pop(connection, None)
        if not request.content.is_eof() and connection.transport:
            self._waiting[connection] = None
        try:
            return await self._handler(request)
        finally:
            if connection.transport:
                self._waiting[connection] = None


@asynccontextmanager
async def serving(handler: Handler, listener: socket.socket) -> AsyncIterator[None]:
    """Leaving the block stops accepting, and lets the requests in flight get their answers."""
    runner = web.ServerRunner(_Server(handler), shutdown_timeout=8)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=1024).start()
        yield
    finally:
        await runner.cleanup()
