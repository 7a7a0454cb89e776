"""A month's file as an HTTP answer that is either whole or plainly broken."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from tempfile import TemporaryFile
from typing import Literal

from aiohttp import HttpVersion11, web

from fiscalstream.errors import TryAgainError
from fiscalstream.filters import IssuerFilters
from fiscalstream.logs import RateLimitedLog
from streams.queries import books
from streams.web.api.context import WORKER, queries_of
from streams.web.export import as_csv, as_xlsx, package
from streams.web.export.cells import columns_of
from streams.web.export.files import attachment
from streams.web.export.spill import chunks_of

AT_ONCE = 4  # each export holds a page from every worker, so this bounds their memory
_STALLED_SECONDS = 120
_CONTENT_TYPES = {"csv": as_csv.CONTENT_TYPE, "xlsx": as_xlsx.CONTENT_TYPE, "zip": package.CONTENT_TYPE}
_running: set[object] = set()
_log = RateLimitedLog()


async def month_file(
    request: web.Request, month: str, form: Literal["csv", "xlsx"], wanted: IssuerFilters
) -> web.StreamResponse:
    """Sends the spreadsheet. The caller has checked who asks.

    Raises only while nothing has been sent. After that, a failure cuts the connection, which a client sees as a
    body that lacks its last chunk or its length.
    """
    batches = (columns_of(some) async for some in books.rows(queries_of(request).router, month, wanted))
    directory = request.config_dict[WORKER].local.directory
    chunks = as_csv.encode(batches) if form == "csv" else as_xlsx.encode(batches, directory)
    return await _answer(request, month, form, wanted, chunks)


async def month_package(request: web.Request, month: str, wanted: package.PackageFilters) -> web.StreamResponse:
    """Like `month_file`, for the accountant's package."""
    chunks = package.encode(request.config_dict[WORKER], queries_of(request), month, wanted)
    return await _answer(request, month, "zip", wanted, chunks)


async def _answer(
    request: web.Request, month: str, form: str, wanted: IssuerFilters, chunks: AsyncGenerator[bytes, None]
) -> web.StreamResponse:
    with _admitted():
        async with aclosing(chunks):
            first = await anext(chunks)  # so that a bad month, or a worker that is away, gets a problem document
            name = "-".join(filter(None, ("fiscalstream", month, wanted.issuer_tax_id)))
            response = web.StreamResponse(headers=attachment(f"{name}.{form}", _CONTENT_TYPES[form]))
            if request.method == "HEAD":
                return response
            if request.version >= HttpVersion11:
                return await _send(request, response, first, chunks)
            # HTTP/1.0, nginx's default for a backend, has no chunks: only Content-Length reveals a truncated body.
            with TemporaryFile(dir=request.config_dict[WORKER].local.directory) as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                response.content_length = len(first) + file.tell()
                return await _send(request, response, first, chunks_of(file))


@contextmanager
def _admitted() -> Iterator[None]:
    if len(_running) >= AT_ONCE:
        raise TryAgainError(f"this worker is already making {AT_ONCE} exports: wait for one to end")
    _running.add(ticket := object())
    try:
        yield
    finally:
        _running.remove(ticket)


async def _send(
    request: web.Request, response: web.StreamResponse, first: bytes, rest: AsyncIterator[bytes]
) -> web.StreamResponse:
    await response.prepare(request)
    chunk: bytes | None = first
    try:
        while chunk is not None:
            async with asyncio.timeout(_STALLED_SECONDS):
                await response.write(chunk)
            chunk = await anext(rest, None)
    except Exception as error:
        if not isinstance(error, ConnectionError):
            _log.warn("An export broke off", error=error)
        if request.transport:
            request.transport.abort()
    return response
