"""What each route of the query API answers. A handler gets the request and its validated filters."""

from collections.abc import Sequence
from typing import Annotated

import orjson
from aiohttp import web
from pydantic import Field

from fiscalstream import filters, subjects
from fiscalstream.errors import BadRequestError
from fiscalstream.tffiscal.catalogue import KINDS
from streams.queries import books
from streams.web.api.context import WORKER, queries_of
from streams.web.api.problems import problem
from streams.web.export import files
from streams.web.export.download import month_file, month_package
from streams.web.export.package import PackageFilters


class KeysFilters(filters.AppFilter):
    access_keys: Annotated[str, Field(pattern=r"^[0-9A-Z]{44,50}(,[0-9A-Z]{44,50})*$")] | None = None
    """Bare, and separated by commas."""


async def documents(request: web.Request, wanted: filters.DocumentFilters) -> web.Response:
    return json_response((await queries_of(request).documents(wanted)).json())


async def document(request: web.Request, wanted: filters.WaitFilters) -> web.Response:
    queries, subject = queries_of(request), _subject(request)
    if not wanted.model_fields_set:
        found = await queries.document(subject)
        return json_response(found.encode()) if found else _unknown(subject)
    if not ((named := subjects.parse(subject)) and named.kind in KINDS):  # none ever will, so do not wait
        return _unknown(subject)
    with request.config_dict[WORKER].following.wait_slots.take():
        found = await queries.wait(subject, wanted.after, wanted.wait)
    return json_response(found.encode()) if found else web.Response(status=204, headers={"Cache-Control": "no-store"})


async def key(request: web.Request, wanted: filters.AppFilter) -> web.Response:
    access_key = filters.KeyInPath.of(request.match_info.items()).access_key
    if found := await queries_of(request).key(access_key, wanted.app):
        return json_response(orjson.dumps(found))
    return problem(404, f"no event about the access key {access_key} has arrived")


async def known_keys(request: web.Request, wanted: KeysFilters) -> web.Response:
    keys = wanted.access_keys.split(",") if wanted.access_keys else []
    return _whole_list(await queries_of(request).known_keys(wanted.app, keys))


async def file_of_key(form: files.Form, request: web.Request, wanted: filters.AppFilter) -> web.Response:
    access_key = filters.KeyInPath.of(request.match_info.items()).access_key
    found = await files.of_key(request, form, access_key, wanted.app)
    return _no_file(form, access_key) if found is None else found


async def file_of_subject(form: files.Form, request: web.Request, _: filters.Filters) -> web.Response:
    found = await files.of_subject(request, form, subject := _subject(request))
    return _no_file(form, subject) if found is None else found


async def imports(request: web.Request, wanted: filters.AppFilter) -> web.Response:
    return _whole_list(await queries_of(request).imports(wanted.app))


async def issuers(request: web.Request, wanted: filters.AppFilter) -> web.Response:
    return _whole_list(await queries_of(request).own_issuers(wanted.app))


async def history(request: web.Request, paging: filters.Paging) -> web.Response:
    subject = _subject(request)
    if not await queries_of(request).document(subject):
        return _unknown(subject)
    return json_response((await queries_of(request).history(subject, paging)).json())


async def notices(request: web.Request, wanted: filters.NoticeFilters) -> web.Response:
    return json_response((await queries_of(request).notices(wanted)).json())


async def dead_letters(request: web.Request, wanted: filters.DeadLetterFilters) -> web.Response:
    return json_response((await queries_of(request).dead_letters(wanted)).json())


async def feed(request: web.Request, _: filters.Filters) -> web.Response:
    return json_response(orjson.dumps(await queries_of(request).feed()))


async def attention(request: web.Request, wanted: filters.AttentionFilters) -> web.Response:
    return json_response((await queries_of(request).attention(wanted)).json())


async def month_as_csv(request: web.Request, wanted: filters.IssuerFilters) -> web.StreamResponse:
    return await month_file(request, request.match_info["month"], "csv", wanted)


async def month_as_xlsx(request: web.Request, wanted: filters.IssuerFilters) -> web.StreamResponse:
    return await month_file(request, request.match_info["month"], "xlsx", wanted)


async def month_as_zip(request: web.Request, wanted: PackageFilters) -> web.StreamResponse:
    return await month_package(request, request.match_info["month"], wanted)


async def month(request: web.Request, wanted: filters.BookFilters) -> web.Response:
    return json_response(
        (await books.summaries(queries_of(request).router, request.match_info["month"], wanted)).json()
    )


async def for_a_peer(request: web.Request, _: filters.Filters) -> web.Response:
    """Answers another worker's query from this worker's own partitions."""
    try:
        question, local = orjson.loads(await request.read()), request.config_dict[WORKER].local
        return json_response(orjson.dumps(await local.answer(request.match_info["view"], **question)))
    except (KeyError, TypeError, ValueError):
        raise BadRequestError("this is not a query that a worker of this release sends") from None


def json_response(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})


def _whole_list(items: Sequence[object]) -> web.Response:
    return json_response(orjson.dumps({"items": items, "next": None}))


def _subject(request: web.Request) -> str:
    """From the path as it was sent: decoding it first would turn a %2F in an id into a separator."""
    return subjects.canonical(request.rel_url.raw_path.split("/", 3)[3])


def _unknown(subject: str) -> web.Response:
    return problem(404, f"no document has the subject {subject}: /v1/documents?id= searches by id")


def _no_file(form: files.Form, name: str) -> web.Response:
    return problem(404, f"the archive holds no {form.upper()} of {name}")
