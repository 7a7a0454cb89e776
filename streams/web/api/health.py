"""What a worker says of itself, with no token and no document data."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from streams.web.api.context import WORKER
from streams.web.api.problems import RETRY_AFTER

routes = web.RouteTableDef()


@routes.get("/healthz")
async def alive(request: web.Request) -> web.Response:
    if request.config_dict[WORKER].watchdog.is_stuck:
        return web.Response(status=503, text="no progress on a backlog\n")
    return web.Response(text="alive\n")


@routes.get("/readyz")
async def ready(request: web.Request) -> web.Response:
    membership = request.config_dict[WORKER].membership
    if membership.is_ready:
        return web.Response(text="ready\n")
    return web.Response(status=503, text=membership.why_unavailable() + "\n", headers=RETRY_AFTER)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    text = generate_latest(request.config_dict[WORKER].metrics.registry)
    return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_LATEST})
