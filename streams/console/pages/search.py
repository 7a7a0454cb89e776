"""One box for whatever names a document, over the filtered list of documents."""

import re
from collections.abc import Iterator

from aiohttp import web

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.models import Document
from fiscalstream.vendor.access_key import from_pasted
from streams.api.context import WORKER
from streams.console.addresses import asked, redirect, url
from streams.console.rendering import render
from streams.views.filters import DocumentFilters
from streams.views.queries import Listing

routes = web.RouteTableDef()


@routes.get("/documents")
async def search(request: web.Request) -> web.Response:
    """Shows the first reading of the text that finds anything, or the one chosen `by` the reader."""
    queries, text = request.config_dict[WORKER].queries, request.query.get("q", "").strip()
    if len(text) > limits.ID_CHARS:
        raise BadRequestError(f"q is longer than {limits.ID_CHARS} characters")
    matches: dict[str, str] = {}
    for name, value in readings(text):
        probe = asked(request, DocumentFilters, limit="1", cursor="", **{name: value})
        if name not in matches and (await queries.documents(probe)).items:
            matches[name] = value
    by = request.query["by"] if request.query.get("by") in matches else next(iter(matches), None)
    if text and not by:
        found = Listing([], None)
    else:
        found = await queries.documents(asked(request, DocumentFilters, **({by: matches[by]} if by else {})))
    documents = [Document.model_validate_json(item) for item in found.items]
    if list(matches) == ["access_key"] and len(documents) == 1 and "cursor" not in request.query:
        return redirect(url("document", subject=documents[0].subject))
    return render(request, "search", documents=documents, next=found.next, matches=list(matches), by=by)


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
