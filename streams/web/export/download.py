"""A month's file as an HTTP answer that is either whole or plainly broken."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from tempfile import TemporaryFile
from typing import Literal

from aiohttp import HttpVersion11, web

from fiscalstream.errors import TryAgainError
from fiscalstream.filters import IssuerFilters
from fiscalstream.lifecycle.fields import State
from fiscalstream.logs import RateLimitedLog
from fiscalstream.settings import MIB
from streams.queries import books
from streams.web.api.context import WORKER
from streams.web.export import as_csv, as_xlsx
from streams.web.export.cells import cells

FORMS = {"csv": (as_csv.CONTENT_TYPE, as_csv.encode), "xlsx": (as_xlsx.CONTENT_TYPE, as_xlsx.encode)}
AT_ONCE = 4  # each export holds a page from every worker, so this bounds their memory
_ROWS_PER_TURN = 200  # a few milliseconds of the loop that the agent runs on
_STALLED_SECONDS = 120
_running: set[object] = set()
_log = RateLimitedLog()


async def month_file(
    request: web.Request, month: str, form: Literal["csv", "xlsx"], wanted: IssuerFilters
) -> web.StreamResponse:
    """Sends the file. The caller has checked who asks.

    Raises BadRequestError or TryAgainError only while nothing has been sent. After that, a failure
    cuts the connection, which a client sees as a body that lacks its last chunk or its length.
    """
    router = request.config_dict[WORKER].queries.router
    content_type, encode = FORMS[form]
    with _admitted():
        pages = books.rows(router, month, wanted)
        first: list[State] = await anext(pages, [])
        name = "-".join(filter(None, ("fiscalstream", month, wanted.issuer_tax_id)))
        response = web.StreamResponse(
            headers={
                "Content-Type": content_type,
                "Content-Disposition": f'attachment; filename="{name}.{form}"',
                "Cache-Control": "no-store",
                "X-Content-Type-Options": "nosniff",
            }
        )
        if request.method == "HEAD":
            return response
        async with aclosing(encode(_batches(first, pages))) as chunks:
            if request.version >= HttpVersion11:
                return await _send(request, response, chunks)
            # HTTP/1.0, nginx's default for a backend, has no chunks: only Content-Length reveals a truncated body.
            with TemporaryFile(dir=router.local.directory) as file:
                async for chunk in chunks:
                    await asyncio.to_thread(file.write, chunk)
                response.content_length = file.tell()
                file.seek(0)

                async def stored() -> AsyncIterator[bytes]:
                    while chunk := await asyncio.to_thread(file.read, MIB):
                        yield chunk

                return await _send(request, response, stored())


@contextmanager
def _admitted() -> Iterator[None]:
    if len(_running) >= AT_ONCE:
        raise TryAgainError(f"this worker is already making {AT_ONCE} exports: wait for one to end")
    _running.add(ticket := object())
    try:
        yield
    finally:
        _running.remove(ticket)


async def _batches(first: list[State], pages: AsyncIterator[list[State]]) -> AsyncGenerator[list[list[str]], None]:
    page: list[State] | None = first
    while page is not None:
        for start in range(0, len(page), _ROWS_PER_TURN):
            yield [cells(document) for document in page[start : start + _ROWS_PER_TURN]]
            await asyncio.sleep(0)
        page = await anext(pages, None)


async def _send(request: web.Request, response: web.StreamResponse, chunks: AsyncIterator[bytes]) -> web.StreamResponse:
    await response.prepare(request)
    try:
        async for chunk in chunks:
            async with asyncio.timeout(_STALLED_SECONDS):
                await response.write(chunk)
    except Exception as error:
        if not isinstance(error, ConnectionError):
            _log.warn("An export broke off", error=error)
        if request.transport:
            request.transport.abort()
    return response
