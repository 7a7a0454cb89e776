"""A worker's web server: health, the query API and the console."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from streams.web.api import contracts, health, routes
from streams.web.api.context import WORKER, Worker
from streams.web.api.problems import as_problems
from streams.web.console import app as console


@asynccontextmanager
async def serving(worker: Worker, listener: socket.socket) -> AsyncIterator[None]:
    app = web.Application(middlewares=[as_problems, routes.check_access])
    app[WORKER] = worker
    app.add_routes([*health.routes, *routes.routes, *contracts.routes])
    console.mount(app)
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=75, shutdown_timeout=2, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        yield
    finally:
        await runner.cleanup()
