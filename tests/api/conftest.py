import asyncio
import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from fiscalstream import simulator
from fiscalstream_cli.commands import books
from tests.api.papers import dead_letter, paper
from tests.support.stack import API_TOKEN, SECRET, Stack, eventually

# One worker reads long lists three entries at a time, so that small books cross many page ends.
_SMALL_PAGES = "import streams.queries.router as c; assert c._STREAM_PAGE; c._STREAM_PAGE = 3"


class TwoWorkers(Stack):
    async def shared(self):
        """Returns once each worker is ready and owns some of the partitions."""

        async def is_shared():
            return [await self.metric(w, "fiscalstream_worker_partitions") for w in self.workers] == [2, 2]

        await eventually(is_shared)
        await self.ready(*self.workers)

    async def deliver(self, *webhooks, app="shop"):
        """In this order, and applied on return."""
        await self.play(webhooks, app=app, at_once=1)
        await self.settle()

    async def everywhere(self, path):
        """A whole list, on which both workers agree however it is paged."""
        first, second = self.workers
        items = await self.listing(path, first)
        assert await self.listing(path, second, limit=max(1, len(items) // 4)) == items
        return items


@pytest.fixture(scope="package")
async def cluster(kafka, tmp_path_factory):
    """Two workers after a day of two apps. A test may add documents, under an issuer of its own."""
    async with TwoWorkers(tmp_path_factory.mktemp("api"), kafka, APPS__LAB__SECRET=SECRET) as stack:
        stack.ingress = stack.launch("ingress")
        stack.workers = [stack.launch("worker", _SMALL_PAGES), stack.launch("worker")]
        stack.worker = stack.workers[0]
        stack.variables["API_URL"] = stack.worker.url
        await stack.ready(stack.ingress, *stack.workers)
        await stack.shared()
        stack.day = simulator.day(120, seed=3)
        await stack.play(stack.day.webhooks)
        await stack.play(simulator.day(40, seed=4, app="lab").webhooks, app="lab")
        await stack.deliver(dead_letter(paper("nfce", "10000000000145")))
        yield stack


@pytest.fixture(scope="session")
def libreoffice(tmp_path_factory):
    """Opens files as Calc does, with an import filter if given, and returns each as flat OpenDocument."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    profile = tmp_path_factory.mktemp("libreoffice")

    def opened(*files, infilter=None):
        options = [f"-env:UserInstallation={profile.as_uri()}", "--headless", "--convert-to", "fods"]
        options += [f"--infilter={infilter}"] if infilter else []
        subprocess.run(["soffice", *options, *files], cwd=files[0].parent, check=True, capture_output=True, timeout=240)
        return [file.with_suffix(".fods") for file in files]

    return opened


@pytest.fixture
def command(request, monkeypatch):
    """Runs a command in this process, by default against the cluster, and returns what it printed."""
    url = request.getfixturevalue("cluster").worker.url if "cluster" in request.fixturenames else None
    monkeypatch.setenv("FISCALSTREAM_API_TOKEN", API_TOKEN)

    async def run(*arguments, url=url):
        monkeypatch.setenv("FISCALSTREAM_API_URL", url)
        result = await asyncio.to_thread(CliRunner().invoke, books.app, [*map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
