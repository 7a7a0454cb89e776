"""The query API and what workers ask of each other, which need the token, and the contracts, which do not."""

import asyncio

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from fiscalstream import filters, subjects
from fiscalstream.errors import BadRequestError
from streams.queries import books
from streams.queries.queries import Queries
from streams.queries.router import PEER_PATH
from streams.web.api import contracts
from streams.web.api.context import WORKER
from streams.web.api.problems import problem
from streams.web.export.download import month_file

routes = web.RouteTableDef()
_GUARDED = ("/v1/", PEER_PATH)
_SUBJECT = r"{subject:[\s\S]+}"  # matched once decoded, and an id may hold a line break


@web.middleware
async def behind_token(request: web.Request, handler: Handler) -> web.StreamResponse:
    if request.path.startswith(_GUARDED):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not request.config_dict[WORKER].is_api_token(token.strip()):
            return problem(
                401,
                "send `Authorization: Bearer <token>`, with the API token",
                {"WWW-Authenticate": "Bearer"},
            )
    return await handler(request)


@routes.get("/v1/documents")
async def documents(request: web.Request) -> web.Response:
    wanted = filters.DocumentFilters.of(request.query.items())
    return _json((await _queries(request).documents(wanted)).json())


@routes.get("/v1/documents/" + _SUBJECT)
async def document(request: web.Request) -> web.Response:
    filters.Filters.of(request.query.items())
    found = await _queries(request).document(subject := _subject(request))
    return _json(found.encode()) if found else _unknown(subject)


@routes.get("/v1/keys/{access_key}")
async def key(request: web.Request) -> web.Response:
    wanted = filters.AppFilter.of(request.query.items())
    access_key = filters.InPath.of(request.match_info.items()).access_key
    if found := await _queries(request).key(access_key, wanted.app):
        return _json(orjson.dumps(found))
    return problem(404, f"no event about the access key {access_key} has arrived")


@routes.get("/v1/history/" + _SUBJECT)
async def history(request: web.Request) -> web.Response:
    paging, subject = filters.Paging.of(request.query.items()), _subject(request)
    if not await _queries(request).document(subject):
        return _unknown(subject)
    return _json((await _queries(request).history(subject, paging)).json())


@routes.get("/v1/notices")
async def notices(request: web.Request) -> web.Response:
    wanted = filters.NoticeFilters.of(request.query.items())
    return _json((await _queries(request).notices(wanted)).json())


@routes.get("/v1/dead-letters")
async def dead_letters(request: web.Request) -> web.Response:
    wanted = filters.DeadLetterFilters.of(request.query.items())
    return _json((await _queries(request).dead_letters(wanted)).json())


@routes.get("/v1/feed")
async def feed(request: web.Request) -> web.Response:
    filters.Filters.of(request.query.items())
    return _json(orjson.dumps(await _queries(request).feed()))


@routes.get("/v1/attention")
async def attention(request: web.Request) -> web.Response:
    wanted = filters.AttentionFilters.of(request.query.items())
    return _json((await _queries(request).attention(wanted)).json())


@routes.get("/v1/months/{month}.csv")
async def month_as_csv(request: web.Request) -> web.StreamResponse:
    wanted = filters.IssuerFilters.of(request.query.items())
    return await month_file(request, request.match_info["month"], "csv", wanted)


@routes.get("/v1/months/{month}.xlsx")
async def month_as_xlsx(request: web.Request) -> web.StreamResponse:
    wanted = filters.IssuerFilters.of(request.query.items())
    return await month_file(request, request.match_info["month"], "xlsx", wanted)


@routes.get("/v1/months/{month}")
async def month(request: web.Request) -> web.Response:
    wanted = filters.BookFilters.of(request.query.items())
    return _json((await books.summaries(_queries(request).router, request.match_info["month"], wanted)).json())


@routes.get("/openapi.json")
@routes.get("/asyncapi.json")
@routes.get("/schemas/{name}")
async def contract(request: web.Request) -> web.Response:
    files = await asyncio.to_thread(contracts.files)
    if request.path[1:] not in files:
        return problem(404, f"the contracts are {', '.join('/' + path for path in files)}")
    return _json(files[request.path[1:]])


@routes.post(PEER_PATH + "{view}")
async def for_a_peer(request: web.Request) -> web.Response:
    try:
        question, local = orjson.loads(await request.read()), _queries(request).router.local
        return _json(orjson.dumps(await local.answer(request.match_info["view"], **question)))
    except (KeyError, TypeError, ValueError):
        raise BadRequestError("that is no question of a worker of this release") from None


def _queries(request: web.Request) -> Queries:
    return request.config_dict[WORKER].queries


def _subject(request: web.Request) -> str:
    """From the path as it was sent: decoding it first would turn a %2F in an id into a separator."""
    return subjects.canonical(request.rel_url.raw_path.split("/", 3)[3])


def _unknown(subject: str) -> web.Response:
    return problem(404, f"no document has the subject {subject}: /v1/documents?id= searches by id")


def _json(body: bytes) -> web.Response:
    return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})
