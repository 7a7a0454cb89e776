"""Signing in with any token, which travels only in the body of a POST, and signing out."""

import asyncio

from aiohttp import web

from fiscalstream.errors import TryAgainError
from fiscalstream.logs import RateLimitedLog
from streams.web.access.caller import API_TOKEN, Caller
from streams.web.api.context import WORKER
from streams.web.console import forms, session
from streams.web.console.addresses import ROOT, redirect, url
from streams.web.console.rendering import render
from streams.web.console.throttle import LONGEST_WAIT_SECONDS, THROTTLE

routes = web.RouteTableDef()
_log = RateLimitedLog()


@routes.get("/sign-in", name="sign_in")
async def form(request: web.Request) -> web.Response:
    if await session.caller_of(request):
        return redirect(request.query.get("next", ROOT))
    return render(request, "sign_in", refusal=None)


@routes.post("/sign-in", name="sign_in")
async def sign_in(request: web.Request) -> web.Response:
    """Only API_TOKEN, which a person chose, could be guessed. So no other token waits for the throttle."""
    worker, throttle = request.config_dict[WORKER], request.config_dict[THROTTLE]
    given = (await forms.body_of(request)).get("token", "").strip()
    if caller := await worker.caller_with(given):
        return _signed_in(request, caller)
    wait = throttle.turn(request.remote)
    if wait:
        await asyncio.sleep(wait)
    if wait is not None and worker.is_api_token(given):
        return _signed_in(request, API_TOKEN)
    throttle.failed(request.remote)
    _log.warn("A sign-in to the console was refused")
    if wait == 0:
        return render(request, "sign_in", status=403, refusal="refused")
    response = render(request, "sign_in", status=429, refusal="throttled")
    response.headers["Retry-After"] = str(LONGEST_WAIT_SECONDS)
    return response


@routes.post("/sign-out", name="sign_out")
async def sign_out(request: web.Request) -> web.Response:
    """The browser loses its cookie even where the other workers cannot be told."""
    response, found = redirect(url("sign-in")), session.in_cookie(request)
    if found is None:
        return response
    try:
        if caller := await session.caller_of(request):
            await request.config_dict[WORKER].tokens.sign_out(caller, found.expires)
    except TryAgainError:
        response = render(request, "sign_in", status=503, refusal="signed_out_here", here=url("sign-in"))
    session.remove_cookie(response)
    return response


def _signed_in(request: web.Request, caller: Caller) -> web.Response:
    response = redirect(request.query.get("next", ROOT))
    session.begin(request, response, caller)
    return response
