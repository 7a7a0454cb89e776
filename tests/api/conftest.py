import asyncio
import shutil
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from fiscalstream_cli.commands import books
from tests.api.fake_documents import play_a_day
from tests.support.in_process import InProcessStack
from tests.support.stack import API_TOKEN


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    """Two workers after a day of two apps. A test may add documents, under an issuer of its own.

    Each file has its own: which files share a test worker varies, and one file's odd payloads would fail another.
    """
    async with InProcessStack(tmp_path_factory.mktemp("api"), small_pages=True) as stack:
        await play_a_day(stack)
        yield stack


@pytest.fixture
def node():
    if not (shutil.which("node") and shutil.which("npm")):
        pytest.skip("Node is not installed")


@pytest.fixture
def schemathesis(pytestconfig, monkeypatch):
    """The command. It collects garbage as rarely as the tests do, and keeps its tables of Unicode between runs."""
    monkeypatch.setenv("HYPOTHESIS_STORAGE_DIRECTORY", str(pytestconfig.cache.mkdir("schemathesis")))
    return [
        sys.executable,
        "-c",
        "import gc; gc.set_threshold(100_000); from schemathesis import cli; cli.schemathesis()",
    ]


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
