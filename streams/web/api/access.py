"""Who may call a route."""

from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web

from streams.web.api.context import WORKER
from streams.web.api.problems import problem


class Access(NamedTuple):
    scheme: str  # the name of its bearer token among the OpenAPI document's security schemes
    refusal: Callable[[web.Request], web.Response | None]  # None lets the request through


def _without_api_token(request: web.Request) -> web.Response | None:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer" and request.config_dict[WORKER].is_api_token(token.strip()):
        return None
    return problem(401, "send `Authorization: Bearer <token>`, with the API token", {"WWW-Authenticate": "Bearer"})


API_TOKEN = Access("apiToken", _without_api_token)
