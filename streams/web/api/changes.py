"""`/v1/changes`, as pages of JSON or as server-sent events."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

import orjson
from aiohttp import web

from fiscalstream.errors import FiscalstreamError, TryAgainError
from fiscalstream.filters import ChangeFilters
from fiscalstream.settings import MIB
from streams.queries.changes import PageSize, Reader
from streams.web.api.context import WORKER, queries_of
from streams.web.api.handlers import json_response

EVENT_STREAM = "text/event-stream"
_PAGE_BYTES = 2 * MIB
_STREAM_PAGE = PageSize(1000, MIB // 8)  # all that a slow reader holds
_KEEP_ALIVE_SECONDS = 15
_STALLED_SECONDS = 60
_STREAM_HEADERS = {"Content-Type": EVENT_STREAM, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}


async def changes(request: web.Request, wanted: ChangeFilters) -> web.StreamResponse:
    if EVENT_STREAM in request.headers.get("Accept", ""):
        return await _stream(request, wanted, request.headers.get("Last-Event-ID") or wanted.cursor)
    with request.config_dict[WORKER].following.wait_slots.take():
        async with queries_of(request).changes(wanted, wanted.cursor, will_wait=wanted.wait > 0) as reader:
            page = await reader.page(PageSize(wanted.limit, _PAGE_BYTES), wanted.wait, to_the_end=True)
    items = [orjson.Fragment(change.value) for change in page]
    return json_response(orjson.dumps({"items": items, "next": str(reader.cursor)}))


async def _stream(request: web.Request, wanted: ChangeFilters, cursor: str | None) -> web.StreamResponse:
    """The stream ends when the worker stops or the reader stalls. The client's next request reports a lasting fault."""
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    with request.config_dict[WORKER].following.stream_slots.take():
        async with aclosing(_parts(request, wanted, cursor)) as parts:
            part = await anext(parts)
            await response.prepare(request)
            with suppress(FiscalstreamError):
                while await _write(request, response, part):
                    part = await anext(parts)
    return response


async def _write(request: web.Request, response: web.StreamResponse, part: bytes) -> bool:
    try:
        async with asyncio.timeout(_STALLED_SECONDS):
            await response.write(part)
    except TimeoutError:
        if request.transport:
            request.transport.abort()  # closing would wait for it to read what is buffered
        return False
    return True


async def _parts(request: web.Request, wanted: ChangeFilters, cursor: str | None) -> AsyncGenerator[bytes, None]:
    """Yields the first page at once. Each round opens a new reader, which notices a rebuilt topic."""
    has_begun = False
    while True:
        try:
            async with queries_of(request).changes(wanted, cursor, will_wait=True) as reader:
                until = time.monotonic() + _KEEP_ALIVE_SECONDS
                while (left := until - time.monotonic()) > 0:
                    part = await _events(reader, left if has_begun else 0)
                    cursor, has_begun = str(reader.cursor), True
                    yield part
        except TryAgainError:
            if not has_begun or request.config_dict[WORKER].membership.is_stopping:
                raise
            yield b": waiting for Kafka or for another worker\n\n"
            await asyncio.sleep(1)


async def _events(reader: Reader, seconds: float) -> bytes:
    """The next page. An id with no data is not an event: it moves the reader past what the filters have left out."""
    cursor, lines = reader.cursor.copy(), []
    for change in await reader.page(_STREAM_PAGE, seconds, to_the_end=False):
        cursor.offsets[change.partition] = change.offset + 1
        lines.append(b"id: %b\ndata: %b\n\n" % (str(cursor).encode(), change.value))
    return b"".join(lines) or f": no change\nid: {reader.cursor}\n\n".encode()
