import shutil

import pytest
from playwright.async_api import async_playwright

from fiscalstream.archive.storage import Archive
from tests.console.sample_data import play_all, play_march
from tests.support.in_process import InProcessStack

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
async def shop(tmp_path_factory):
    """Two workers, so that every list is merged and half of the documents are another's."""
    async with InProcessStack(tmp_path_factory.mktemp("console")) as stack:
        await play_all(stack)
        yield stack


@pytest.fixture
async def march(tmp_path):
    """Two workers and an archive, with one small month for a test to change."""
    stack = InProcessStack(tmp_path)
    stack.variables["ARCHIVE_URL"] = (tmp_path / "archive").as_uri()
    async with stack:
        stack.archive = Archive.of(stack.settings)
        await play_march(stack)
        yield stack


@pytest.fixture(scope="package")
async def browser():
    names = "chromium-headless-shell", "chromium", "chromium-browser"  # the first takes the least CPU
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    async with (
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=path, args=_QUIET) as running,
    ):
        yield running
