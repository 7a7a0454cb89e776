"""The real proxy, in front of stand-ins for ingresses that fail in chosen ways."""

import asyncio
import ssl
from contextlib import AsyncExitStack, suppress
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from yarl import URL

from fiscalstream import limits
from tests.deploy.proxy import Proxy
from tests.support.stack import eventually

BODY = bytes(range(256)) * (limits.BODY_BYTES // 256)
TOKEN = "callback-token-77d1"


@pytest.fixture(scope="module")
async def front(tmp_path_factory):
    """The next deliveries to reach an ingress meet `faults`, in order. The rest are `stored`."""
    front = SimpleNamespace(faults=[], stored=[], not_ready=set())

    def ingress(name):
        async def handle(request):
            if request.method == "GET":
                return web.Response(status=503 if name in front.not_ready else 200)
            body = await request.read()
            if front.faults:
                if front.faults.pop(0) == "hangs":
                    await asyncio.sleep(15)
                request.transport.abort()
            else:
                front.stored.append((name, body, request.headers.get("token")))
            return web.Response()

        return RawTestServer(handle, host="127.0.0.1")

    async def is_up():
        with suppress(OSError, aiohttp.ClientError):
            front.trust = ssl.create_default_context(cafile=front.proxy.ca_file)
            return await ask(front, "GET", "/", tls=True)

    async with AsyncExitStack() as stack:
        ports = {name: (await stack.enter_async_context(ingress(name))).port for name in ("ingress", "ingress-2")}
        front.proxy = Proxy(tmp_path_factory.mktemp("proxy"), ports)
        front.http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(30)))
        stack.enter_context(front.proxy.run())
        await eventually(is_up)
        yield front


async def ask(front, method="POST", path="/webhooks/shop", *, tls=False):
    url = URL((f"https://localhost:{front.proxy.tls_port}" if tls else front.proxy.url) + path, encoded=True)
    options = {"data": BODY if method == "POST" else None, "headers": {"token": TOKEN}, "ssl": front.trust}
    async with front.http.request(method, url, **options) as answer:
        return answer.status


@pytest.mark.parametrize(("fault", "tls"), [("dies", False), ("dies", True), ("hangs", True)])
async def test_a_delivery_that_an_ingress_took_and_did_not_answer_is_sent_again_whole(front, fault, tls):
    front.faults[:], front.stored[:] = [fault], []
    assert await ask(front, tls=tls) == 200
    assert (front.faults, [one[1:] for one in front.stored]) == ([], [(BODY, TOKEN)])


async def test_only_deliveries_pass_from_the_internet_and_metrics_from_nowhere(front):
    paths = ["/webhooks/shop", "/readyz", "/metrics", "/webhooks/../metrics"]
    assert [await ask(front, "GET", path, tls=True) for path in paths] == [200, 404, 404, 404]
    assert [await ask(front, "GET", path) for path in paths] == [200, 200, 404, 404]


async def test_an_ingress_that_is_not_ready_gets_nothing(front):
    async def reached():
        front.stored.clear()
        assert [await ask(front) for _ in range(4)] == [200] * 4
        return {name for name, *_ in front.stored}

    async def only_the_second_is_reached():
        return await reached() == {"ingress-2"}

    assert await reached() == {"ingress", "ingress-2"}
    front.not_ready.add("ingress")
    await eventually(only_the_second_is_reached)
    front.not_ready.clear()


async def test_a_failure_is_logged_without_the_callback_token(front):
    front.faults[:] = ["dies"]
    assert await ask(front, "PUT") == 502  # which is not retried, and so fails at once
    log = front.proxy.directory / "log"
    await eventually(lambda: '"status":502' in log.read_text())
    assert TOKEN not in log.read_text()
