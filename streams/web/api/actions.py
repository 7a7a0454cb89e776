"""The routes that take, list and undo actions."""

import orjson
from aiohttp import web

from fiscalstream.action_requests import ActionRequest, RefusedError
from fiscalstream.filters import ActionFilters, Filters
from fiscalstream.lifecycle.actions import ListName
from streams.web.api.context import desk_of, queries_of
from streams.web.api.handlers import json_response

IDEMPOTENCY_HEADER = "Idempotency-Key"


async def take(model: type[ActionRequest], request: web.Request, _: Filters) -> web.Response:
    try:
        given = orjson.loads(await request.read())
    except orjson.JSONDecodeError:
        raise RefusedError("invalid", "", "the body is not JSON: send an object, or an array of them") from None
    asked = model.of_each(given) if isinstance(given, list) else [model.of(given)]
    taken = await desk_of(request).take(asked, request.headers.get(IDEMPOTENCY_HEADER))
    items = [action.model_dump(mode="json") for action in taken]
    response = json_response(orjson.dumps({"items": items, "next": None} if isinstance(given, list) else items[0]))
    response.set_status(201)
    return response


async def listing(name: ListName, request: web.Request, wanted: ActionFilters) -> web.Response:
    return json_response((await queries_of(request).actions(name, wanted)).json())


async def undo(name: ListName, request: web.Request, _: Filters) -> web.Response:
    await desk_of(request).undo(name, request.match_info["action_id"].encode(errors="replace").decode())
    return web.Response(status=204)
