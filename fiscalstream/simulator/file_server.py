"""Serves the files that invented webhooks link to, on loopback. A link says all that its file is made from."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Self

from aiohttp import web

from fiscalstream.simulator.files import note_pdf, note_xml

_HOST = "127.0.0.1"


class FileServer:
    """Like TF Fiscal, it answers a link with a redirect to the file.

        async with simulator.FileServer() as server:  # ARCHIVE_HOSTS must name server.host
            day = simulator.day(500, files=server.url)

    `refuse` is asked about each link, with "xml" or "pdf" and the access key. It may give a status to answer with.
    """

    def __init__(self, port: int = 0, *, refuse: Callable[[str, str], int | None] = lambda *_: None) -> None:
        self.port, self.refuse = port, refuse
        self.asked: Counter[tuple[str, str]] = Counter()  # by "xml" or "pdf", and access key
        app = web.Application()
        app.router.add_get("/{what:xml|pdf}/{key}", self._redirect)
        app.router.add_get("/store/{what:xml|pdf}/{key}", self._serve)
        self._runner = web.AppRunner(app, access_log=None)

    @property
    def host(self) -> str:
        return f"{_HOST}:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.host}"

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, _HOST, self.port).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def _redirect(self, request: web.Request) -> web.Response:
        what, key = request.match_info["what"], request.match_info["key"]
        self.asked[what, key] += 1
        if status := self.refuse(what, key):
            return web.Response(status=status)
        return web.Response(status=302, headers={"Location": f"/store{request.raw_path}"})

    async def _serve(self, request: web.Request) -> web.Response:
        key, query = request.match_info["key"], request.query
        try:
            if request.match_info["what"] == "pdf":
                return web.Response(body=note_pdf(key), content_type="application/pdf")
            issued = datetime.fromtimestamp(int(query["issued"]), UTC) if "issued" in query else None
            xml = note_xml(key, issued=issued, protocol=query.get("protocol"), code=None if "offline" in query else 100)
        except (LookupError, ValueError, OverflowError):
            raise web.HTTPNotFound from None
        return web.Response(body=xml, content_type="application/xml")
