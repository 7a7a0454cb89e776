"""The least that a webhook receiver on aiohttp can do: read the body and answer 200."""

import sys

import uvloop
from aiohttp import web

received = {"requests": 0, "bytes": 0}


async def receive(request: web.Request) -> web.Response:
    body = await request.read()
    received["requests"] += 1
    received["bytes"] += len(body)
    return web.Response()


async def ready(_: web.Request) -> web.Response:
    return web.json_response(received)


app = web.Application()
app.add_routes([web.post("/webhooks/{app}", receive), web.get("/readyz", ready)])
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, loop=uvloop.new_event_loop())
