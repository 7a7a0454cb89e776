"""A worker's web server: health, the query API and the console."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from fiscalstream import hosting
from streams.web.access import gate
from streams.web.api import contracts, health, routes
from streams.web.api.context import WORKER, Worker
from streams.web.api.problems import as_problems
from streams.web.console import app as console


def application(worker: Worker) -> web.Application:
    app = web.Application(middlewares=[as_problems, routes.check_access])
    app[WORKER] = worker
    app.on_response_prepare.append(gate.note_beginning)
    app.add_routes([*health.routes, *routes.routes, *contracts.routes])
    console.mount(app)
    return app


@asynccontextmanager
async def serving(worker: Worker, listener: socket.socket) -> AsyncIterator[None]:
    app = application(worker)
    runner = web.AppRunner(app, access_log=None, keepalive_timeout=75, shutdown_timeout=2, handler_cancellation=True)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        async with hosting.running(worker.gate.watch()):
            yield
    finally:
        await runner.cleanup()
