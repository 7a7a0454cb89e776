import asyncio
import os
import signal

import pytest
from hypothesis import settings

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.connection import probe
from fiscalstream.settings import Settings
from tests.support.processes import Service, environment
from tests.support.stack import Stack, eventually
from tests.support.table import Table

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_developer(tmp_path_factory):
    """Neither the shell's variables nor a `.env` in the checkout reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FISCALSTREAM_")]:
            patch.delenv(name)
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """The address of a real broker that all tests share. A test that harms a broker starts its own.

    TEST_KAFKA names one that is already running, which saves its start.
    """
    if running := os.environ.get("TEST_KAFKA"):
        yield running
        return
    broker = Service("kafka", tmp_path_factory.mktemp("kafka") / "data", environment())
    bootstrap = f"127.0.0.1:{broker.port}"

    async def answers():
        if not broker.alive:
            raise RuntimeError(broker.log)
        try:
            await probe(Settings(kafka_bootstrap=bootstrap))
        except TryAgainError:
            return False
        return True

    try:
        asyncio.run(eventually(answers, timeout=400))
        yield bootstrap
    finally:
        broker.stop()


@pytest.fixture
async def stack(kafka, tmp_path):
    async with Stack(tmp_path, kafka) as fresh:
        yield fresh


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With NO_SKIPS set, a test that lacks a tool fails."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, but NO_SKIPS is set: {report.longrepr}"
    return report
