"""The guards, against servers of this test on loopback. Other addresses are only judged, never connected to."""

import asyncio
import gzip
import socket
import ssl
from contextlib import aclosing

import pytest
import trustme
from aiohttp import web
from aiohttp.abc import AbstractResolver

from archiver import download
from archiver.download import Downloader, DownloadError, is_public
from fiscalstream import limits
from tests.support.processes import free_port


class Loopback(AbstractResolver):
    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass


class Server:
    """`listed` is in ARCHIVE_HOSTS. The same pages are at `plain` and, by https, at `secure`, which are not."""

    def __init__(self):
        self.ports = [free_port() for _ in range(3)]
        self.listed, self.plain = (f"http://127.0.0.1:{port}" for port in self.ports[:2])
        self.secure = f"https://store.test:{self.ports[2]}"
        self.asked = []

    async def answer(self, request):
        self.asked.append(request)
        query = request.query
        if "hops" in query and (left := int(query["hops"])):
            raise web.HTTPFound(f"?hops={left - 1}")
        if "to" in query:
            return web.Response(status=302, headers={"Location": query["to"], "Set-Cookie": "a=b"})
        if "zeros" in query:
            return web.Response(body=gzip.compress(bytes(int(query["zeros"]))), headers={"Content-Encoding": "gzip"})
        if "after" in query:
            await (response := web.StreamResponse(headers={"Content-Length": "10"})).prepare(request)
            await response.write(b"half")
            await (asyncio.Event().wait() if query["after"] == "hang" else asyncio.sleep(0))
            request.transport.close()
            return response
        return web.Response(status=int(query.get("status", 200)), body=b"file", headers={"Retry-After": "7"})


@pytest.fixture(scope="module")
async def started():
    server, authority, tls = Server(), trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("store.test").configure_cert(tls)
    authority.configure_trust(trusting := ssl.create_default_context())
    await (runner := web.ServerRunner(web.Server(server.answer, handler_cancellation=True))).setup()
    for port, context in zip(server.ports, (None, None, tls), strict=True):
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=context).start()
    yield server, trusting
    await runner.cleanup()


@pytest.fixture
async def server(started):
    server, trusting = started
    server.asked.clear()
    async with aclosing(Downloader(f"127.0.0.1:{server.ports[0]}", resolver=Loopback(), ssl=trusting)) as downloader:
        server.get = downloader.get
        yield server


async def failure(server, link):
    with pytest.raises(DownloadError) as raised:
        await server.get(link)
    assert "SECRET" not in repr(vars(raised.value)) + str(raised.value)
    return raised.value


async def test_a_link_and_its_redirect_are_sent_as_they_are_with_no_cookie(server):
    assert await server.get(f"{server.listed}/a%2Fb?to=/c%253Ad?s=%252B%257e") == b"file"
    assert [request.raw_path for request in server.asked] == ["/a%2Fb?to=/c%253Ad?s=%252B%257e", "/c%3Ad?s=%2B%7e"]
    assert "Cookie" not in server.asked[1].headers


@pytest.mark.parametrize(
    ("link", "entry"),
    [
        ("https://files.example/x", "files.example"),
        ("https://FILES.example:443/x", "files.example"),
        ("http://other.example:8000/x", "other.example:8000"),
        ("https://[::1]:8000/x", "[::1]:8000"),
        ("http://files.example/x", None),
        ("http://files.example:443/x", None),
        ("https://files.example:8443/x", None),
        ("https://other.example/x", None),
        ("https://files.example.evil.example/x", None),
        ("https://sub.files.example/x", None),
        ("https://files.example@evil.example/x", None),
        ("ftp://other.example:8000/x", None),
        ("file:///etc/hostname", None),
        ("https://files.example:port/x", None),
        ("https://[x", None),
        ("not a link", None),
    ],
)
async def test_a_host_is_allowed_only_as_it_is_listed(link, entry):
    async with aclosing(Downloader("files.example,other.example:8000,[::1]:8000")) as downloader:
        assert downloader.host_of(link) == entry


def test_only_addresses_of_the_open_internet_are_public():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.16.0.1 192.168.0.1 198.18.0.1 224.0.0.1 240.0.0.1
        :: ::1 ::10.1.2.3 ::ffff:10.1.2.3 64:ff9b::10.1.2.3 2002:a01:203:: 2001::1 fd00::1 fe80::1%1 fec0::1 ff0e::1"""
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["11.1.2.3", "::ffff:11.1.2.3", "64:ff9b::11.1.2.3", "2a00::1"]))


async def test_a_host_that_is_not_listed_is_never_asked(server):
    for link in (server.plain, server.secure):
        error = await failure(server, link.replace("//", "//me:SECRET@") + "/SECRET?SECRET")
        assert (error.why, error.detail) == ("host_not_allowed", f"the link leads to {link}")
    for link in ("SECRET", "http://[SECRET", "data:SECRET"):
        assert (await failure(server, link)).why == "host_not_allowed"
    assert server.asked == []


async def test_a_redirect_to_another_host_needs_https_and_a_public_address(server, monkeypatch):
    for target in (server.plain, server.secure, server.secure.replace("store.test", "127.0.0.1")):
        assert (await failure(server, f"{server.listed}/?to={target}/SECRET")).why == "host_not_allowed"
    assert {request.url.port for request in server.asked} == {server.ports[0]}

    monkeypatch.setattr(download, "is_public", "127.0.0.1".__eq__)
    assert await server.get(f"{server.listed}/?to={server.secure}/") == b"file"
    assert (await failure(server, f"{server.listed}/?to={server.plain}/")).why == "host_not_allowed"
    with_wrong_certificate = server.secure.replace("store", "other")
    assert (await failure(server, f"{server.listed}/?to={with_wrong_certificate}/SECRET")).why == "unreachable"


@pytest.mark.parametrize(
    ("query", "why", "pause"),
    [
        ("status=403", "forbidden", 0),
        ("status=404", "not_found", 0),
        ("status=410", "gone", 0),
        ("status=202", "unreachable", 0),
        ("status=302", "unreachable", 0),
        ("status=503", "unreachable", 0),
        ("status=429", "unreachable", 7),
        ("after=close", "unreachable", 0),
        ("to=http://[SECRET", "unreachable", 0),
    ],
)
async def test_a_failure_has_its_reason(server, query, why, pause):
    error = await failure(server, f"{server.listed}/SECRET?{query}")
    assert (error.why, error.pause) == (why, pause)


async def test_hops_size_and_time_have_limits(server, monkeypatch):
    assert await server.get(f"{server.listed}/?hops={limits.DOWNLOAD_REDIRECTS}") == b"file"
    assert "redirects" in (await failure(server, f"{server.listed}/?hops={limits.DOWNLOAD_REDIRECTS + 1}")).detail
    assert len(await server.get(f"{server.listed}/?zeros={limits.DOWNLOAD_BYTES}")) == limits.DOWNLOAD_BYTES
    assert (await failure(server, f"{server.listed}/?zeros={limits.DOWNLOAD_BYTES + 1}")).why == "too_large"
    monkeypatch.setattr(limits, "DOWNLOAD_SECONDS", 0.05)
    assert (await failure(server, f"{server.listed}/?after=hang")).detail == "TimeoutError"
