"""One box for whatever names a document, over the filtered list of documents."""

import re
from collections.abc import Iterator

from aiohttp import web

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import DocumentFilters
from fiscalstream.lifecycle.keys import numbered
from fiscalstream.models import Document, KeyStatus
from fiscalstream.tffiscal.access_key import from_pasted
from streams.queries.queries import Listing, Queries
from streams.web.api.context import queries_of
from streams.web.console.addresses import asked, redirect, url
from streams.web.console.rendering import render

routes = web.RouteTableDef()
_NARROWING = DocumentFilters.model_fields.keys() - {"app", "limit"}


@routes.get("/documents")
async def search(request: web.Request) -> web.Response:
    """Searches by the first filter that finds the text, or by the one that the `by` parameter names."""
    queries, text = queries_of(request), request.query.get("q", "").strip()
    if len(text) > limits.ID_CHARS:
        raise BadRequestError(f"q is longer than {limits.ID_CHARS} characters")
    if (key := from_pasted(text)) and not any(request.query.get(name) for name in _NARROWING):
        answer = await queries.key(key, request.query.get("app", "").strip() or None)
        holders = await queries.documents(asked(request, DocumentFilters, limit="2", access_key=key))
        if answer and len(holders.items) < 2:
            return redirect(url("document", subject=answer["subject"], key=key))
    matches: dict[str, str] = {}
    for name, value in readings(text):
        probe = asked(request, DocumentFilters, limit="1", cursor="", **{name: value})
        if name not in matches and (await queries.documents(probe)).items:
            matches[name] = value
    by = request.query["by"] if request.query.get("by") in matches else next(iter(matches), None)
    wanted = asked(request, DocumentFilters, **({by: matches[by]} if by else {}))
    found = Listing([], None) if text and not by else await queries.documents(wanted)
    rows = [row for item in found.items for row in await _rows(queries, wanted, item)]
    return render(request, "search", rows=rows, next=found.next, matches=list(matches), by=by)


async def _rows(queries: Queries, wanted: DocumentFilters, item: str) -> list[tuple[Document, KeyStatus | None]]:
    """A document found by a key or a number is listed with that key's status, which may not be the document's."""
    document, access_keys = Document.model_validate_json(item), [wanted.access_key]
    if wanted.number and not wanted.access_key:
        access_keys = [one["access_key"] for one in numbered(document.model_dump(), wanted.number, wanted.series)]
    answers = [await queries.key(key, document.app) if key else None for key in access_keys]
    return [(document, KeyStatus.model_validate(answer) if answer else None) for answer in answers]


def readings(text: str) -> Iterator[tuple[str, str]]:
    """The filters that a text could be meant for, the likeliest first."""
    if not text:
        return
    if key := from_pasted(text):
        yield "access_key", key
    yield "id", text
    if re.fullmatch(r"[0-9][0-9.]*", text):  # a DANFE prints 123 as 000.000.123
        yield "number", text.replace(".", "").lstrip("0") or "0"
    yield "number", text
    yield "dps_id", text
    if not key:  # a document may show a malformed key
        yield "access_key", text
