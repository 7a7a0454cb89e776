"""Signing in with the API token, which travels only in the body of a POST."""

from urllib.parse import parse_qsl

from aiohttp import web

from fiscalstream.logs import RateLimitedLog
from streams.web.api.context import WORKER
from streams.web.console import session
from streams.web.console.addresses import ROOT, redirect, url
from streams.web.console.rendering import render

routes = web.RouteTableDef()
_log = RateLimitedLog()


@routes.get("/sign-in", name="sign_in")
async def form(request: web.Request) -> web.Response:
    if session.is_open(request):
        return redirect(request.query.get("next", ROOT))
    return render(request, "sign_in", refused=False)


@routes.post("/sign-in", name="sign_in")
async def sign_in(request: web.Request) -> web.Response:
    fields = dict(parse_qsl((await request.read()).decode(errors="replace")))
    if not request.config_dict[WORKER].is_api_token(fields.get("token", "").strip()):
        _log.warn("A sign-in to the console was refused")
        return render(request, "sign_in", status=403, refused=True)
    response = redirect(request.query.get("next", ROOT))
    session.begin(request, response)
    return response


@routes.post("/sign-out")
async def sign_out(_: web.Request) -> web.Response:
    response = redirect(url("sign-in"))
    session.end(response)
    return response
