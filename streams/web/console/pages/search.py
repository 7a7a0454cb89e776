"""One box for whatever names a document, over the filtered list of documents."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from aiohttp import web

from fiscalstream import limits, tax_ids
from fiscalstream.filters import DocumentFilters
from fiscalstream.lifecycle.keys import numbered
from fiscalstream.models import Document, KeyStatus
from fiscalstream.tffiscal.access_key import check_digit, from_pasted
from streams.queries.queries import Queries
from streams.web.api.context import queries_of
from streams.web.console.addresses import redirect, url
from streams.web.console.fields import WrongFieldsError, asked, looks_like_tax_id
from streams.web.console.rendering import render

routes = web.RouteTableDef()
# A DANFE prints 123 as Nº 000.000.123.
_NUMBER = re.compile(r"(?:n\.?[º°o]?\.?|n[uú]mero|number|#)?[\s:]*([0-9][0-9.]*)", re.IGNORECASE)


class Found(NamedTuple):
    by: str | None  # the filter that the text was taken for
    rows: list[tuple[Document, KeyStatus | None]]
    next: str | None


@routes.get("/documents", name="search")
async def search(request: web.Request) -> web.Response:
    """Searches by each filter that the text could be meant for. `by` limits that to one filter, as paging needs."""
    queries, text, wanted = queries_of(request), request.query.get("q", "").strip(), asked(request, DocumentFilters)
    if len(text) > limits.ID_CHARS:
        raise WrongFieldsError(q="too_long")
    key = from_pasted(text)
    if key and wanted.given().keys() <= {"app"} and request.query.get("as") != "refresh":  # which must not redirect
        answer = await queries.key(key, wanted.app)
        holders = await queries.documents(DocumentFilters(limit=2, access_key=key, app=wanted.app))
        if answer and len(holders.items) < 2:
            return redirect(url("document", subject=answer["subject"], key=key))
    lists: list[Found] = [] if text else [await _found(queries, wanted, None)]
    hiding: set[str] = set()
    for by, value in readings(text):
        if request.query.get("by") in (None, "", by):
            fits = wanted.given().get(by, value) == value
            found = await _found(queries, wanted.model_copy(update={by: value}), by) if fits else None
            if found and (found.rows or found.next):
                lists.append(found)
            else:
                hiding |= await _hiding(queries, wanted, by, value)
    return render(
        request,
        "search",
        lists=lists,
        hiding=[name for name in wanted.given() if name in hiding],
        mistake=None if lists or hiding else mistake_in(text),
        names=await queries.issuer_names(),
    )


def readings(text: str) -> Iterator[tuple[str, str]]:
    """The filters that a text could be meant for, the likeliest first."""
    if not text:
        return
    yield "id_any_case", text
    number = _NUMBER.fullmatch(text)
    yield "number", (number[1].replace(".", "").lstrip("0") or "0") if number else text
    yield "access_key", from_pasted(text) or text  # a document may show a malformed key
    yield "dps_id", text
    with suppress(ValueError):
        yield "issuer_tax_id", tax_ids.parse(text)


def mistake_in(text: str) -> str | None:
    """The typo in a text that looks like a key or a tax id, as the name of a message of the group `mistake`."""
    if key := from_pasted(text):
        return "key_typo" if len(key) == 44 and check_digit(key[:43]) != key[43] else None
    if re.fullmatch(r"[0-9]{40,54}", re.sub(r"\s", "", text)):
        return "key_length"
    is_tax_id = any(by == "issuer_tax_id" for by, _ in readings(text))
    return "tax_id_typo" if looks_like_tax_id(text) and not is_tax_id and sum(map(str.isdigit, text)) > 6 else None


async def _found(queries: Queries, wanted: DocumentFilters, by: str | None) -> Found:
    listed = await queries.documents(wanted)
    return Found(by, [row for item in listed.items for row in await _rows(queries, wanted, item)], listed.next)


async def _rows(queries: Queries, wanted: DocumentFilters, item: str) -> list[tuple[Document, KeyStatus | None]]:
    """A document found by a key or a number is listed with that key's status, which may not be the document's."""
    document, access_keys = Document.model_validate_json(item), [wanted.access_key]
    if wanted.number and not wanted.access_key:
        access_keys = [one["access_key"] for one in numbered(document.model_dump(), wanted.number, wanted.series)]
    answers = [await queries.key(key, document.app) if key else None for key in access_keys]
    return [(document, KeyStatus.model_validate(answer) if answer else None) for answer in answers]


async def _hiding(queries: Queries, wanted: DocumentFilters, by: str, value: str) -> set[str]:
    """The filters that explain an empty search: each that hides every match alone, or else all of them."""

    async def finds(**filters: object) -> bool:
        probe = DocumentFilters.model_validate({by: value, "limit": 1} | filters)
        return filters.get(by, value) == value and bool((await queries.documents(probe)).items)

    given = wanted.given()
    if not given or wanted.cursor or not await finds():
        return set()
    return {name for name in given if not await finds(**{name: given[name]})} or set(given)
