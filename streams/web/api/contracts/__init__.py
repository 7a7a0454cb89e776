"""The contracts for other languages, made from the models, the filters and the routes.

A worker serves them with no token, and `python -m streams.web.api.contracts` writes the copies under contracts/.
"""

import asyncio
from functools import cache

import orjson
from aiohttp import web

from fiscalstream.models import Document, NoticeEvent, StatusEvent
from streams.web.api.contracts import asyncapi, openapi, schemas
from streams.web.api.handlers import json_response
from streams.web.api.problems import problem

routes = web.RouteTableDef()


@cache
def files() -> dict[str, bytes]:
    """By path, which is the same under contracts/ and under a worker's URL."""
    contracts = {
        "openapi.json": openapi.document(),
        "asyncapi.json": asyncapi.document(),
        "schemas/status-event.json": schemas.standalone(StatusEvent),
        "schemas/notice-event.json": schemas.standalone(NoticeEvent),
        "schemas/document.json": schemas.standalone(Document),
    }
    style = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {path: orjson.dumps(contract, option=style) for path, contract in contracts.items()}


@routes.get("/openapi.json")
@routes.get("/asyncapi.json")
@routes.get("/schemas/{name}")
async def serve(request: web.Request) -> web.Response:
    found = await asyncio.to_thread(files)
    if request.path[1:] not in found:
        return problem(404, f"the contracts are {', '.join('/' + path for path in found)}")
    return json_response(found[request.path[1:]])
