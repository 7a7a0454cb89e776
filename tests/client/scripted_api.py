"""A server that answers as a test tells it to, where a worker would not."""

import asyncio
from contextlib import asynccontextmanager
from inspect import isawaitable

from aiohttp import web
from aiohttp.test_utils import TestServer

import fiscalstream
from streams.web.api.problems import problem


@asynccontextmanager
async def scripted(*answers, port=None):
    """Gives each answer in turn, and then the last one for ever. `asked` has each request's URL."""
    left, asked = list(answers), []

    async def answer(request):
        asked.append(request.rel_url)
        response = (left.pop(0) if len(left) > 1 else left[0])(request)
        return await response if isawaitable(response) else response

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app, port=port) as server:
        server.url, server.asked = str(server.make_url("/")), asked
        yield server


@asynccontextmanager
async def answering(*answers, patience=30):
    """A client of such a server."""
    async with (
        scripted(*answers) as server,
        fiscalstream.Client(url=server.url, token="t", patience=patience) as client,
    ):
        client.asked = server.asked
        yield client


def restoring(_):
    return problem(503, "a worker is restoring its table")


def hanging_up(request):
    request.transport.abort()
    return web.Response()


async def silent(_):
    await asyncio.Event().wait()


def time_is_up(_):
    return web.Response(status=204)
