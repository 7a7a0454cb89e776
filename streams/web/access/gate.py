"""Ending a caller's running requests once the token is revoked or expires, or the session ends.

A handler needs nothing for this: it is cancelled, as when its client hangs up.
"""

import asyncio
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from fiscalstream.errors import TryAgainError
from streams.web.access.caller import API_TOKEN, CALLER, Caller

_CHECK_EVERY_SECONDS = 0.5
_BEGUN = web.RequestKey("begun", web.StreamResponse)


class Gate:
    def __init__(self, honours: Callable[[Caller], bool]) -> None:
        """`honours` raises TryAgainError where it cannot tell."""
        self._honours = honours
        self._running: dict[Caller, set[asyncio.Timeout]] = {}

    async def run(self, caller: Caller, request: web.Request, handler: Handler) -> web.StreamResponse | None:
        """Runs the handler while the token is valid.

        If the token ends before the answer has begun, it returns None. If that could not be checked, it raises
        TryAgainError.
        """
        request[CALLER] = caller
        if caller is API_TOKEN:
            return await handler(request)
        running = self._running.setdefault(caller, set())
        running.add(ending := asyncio.timeout(None))
        try:
            async with ending:
                return await handler(request)
        except TimeoutError:
            if not ending.expired():
                raise
        finally:
            running.remove(ending)
            if not running:
                del self._running[caller]
        if _BEGUN in request:
            return _broken_off(request)
        if self._honours(caller):
            raise TryAgainError("this worker could not reach Kafka for a while")
        return None

    async def watch(self) -> None:
        """Each round checks each caller once, however many requests it has."""
        while True:
            await asyncio.sleep(_CHECK_EVERY_SECONDS)
            for caller, running in self._running.items():
                if not self._may_go_on(caller):
                    for ending in running:
                        if not ending.expired():
                            ending.reschedule(0)

    def _may_go_on(self, caller: Caller) -> bool:
        try:
            return self._honours(caller)
        except TryAgainError:
            return False


async def note_beginning(request: web.Request, response: web.StreamResponse) -> None:
    """For the server's `on_response_prepare`."""
    request[_BEGUN] = response


def _broken_off(request: web.Request) -> web.StreamResponse:
    """A download must not look whole, so its connection is cut. An event stream ends, unless its reader is behind."""
    response, transport = request[_BEGUN], request.transport
    if transport and (response.content_type != "text/event-stream" or transport.get_write_buffer_size()):
        transport.abort()
    return response
