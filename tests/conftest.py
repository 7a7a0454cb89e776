"""The fixtures import the product late: no parallel worker starts until the first process has read this file."""

import gc
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest
import typer.testing

from tests.support import local_kafka, markers
from tests.support.processes import forking

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("JDK_JAVA_OPTIONS", local_kafka.java_options())
typer.testing._get_command = cache(typer.testing._get_command)  # or each command would build the whole parser
gc.set_threshold(100_000)  # or the collector keeps scanning all that the tests import


def pytest_configure(config):
    config.pluginmanager.register(markers)
    if hasattr(config, "workerinput"):  # a parallel worker inherits the addresses of what follows
        return
    config.add_cleanup((shared := ExitStack()).close)
    shared.enter_context(forking())
    if config.getoption("numprocesses", None) and "not broker" not in config.getoption("markexpr"):
        _launch_shared_broker(config)  # it starts while the workers collect


def pytest_collection_finish():
    gc.freeze()  # pytest collects several times as it ends


def _launch_shared_broker(config):
    if not os.environ.get("TEST_KAFKA"):
        directory = Path(tempfile.mkdtemp(prefix="fiscalstream-kafka-"))
        config.add_cleanup(lambda: shutil.rmtree(directory, ignore_errors=True))
        broker = local_kafka.launch(directory)
        config.add_cleanup(broker.stop)
        os.environ.update(TEST_KAFKA=broker.bootstrap, TEST_KAFKA_LOG=str(broker.log_file))


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_developer(tmp_path_factory):
    """Neither the shell's variables nor a `.env` in the checkout reach a test."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("FISCALSTREAM_")]:
            patch.delenv(name)
        patch.chdir(tmp_path_factory.mktemp("cwd"))
        yield


@pytest.fixture(scope="session")
async def kafka(pytestconfig):
    """The address of a real broker that all tests share. A test that harms a broker starts its own.

    TEST_KAFKA names one that is already running, which saves its start.
    """
    from tests.support.brokers import wait_for

    _launch_shared_broker(pytestconfig)
    await wait_for(os.environ["TEST_KAFKA"], os.environ.get("TEST_KAFKA_LOG"))
    return os.environ["TEST_KAFKA"]


@pytest.fixture(scope="session")
def java():
    """Asked for by a test that starts a broker of its own, which marks it as `broker`."""


@pytest.fixture
async def stack(kafka, tmp_path):
    from tests.support.stack import Stack

    async with Stack(tmp_path, kafka, PARTITIONS=2) as fresh:  # each partition costs the broker five logs
        yield fresh


@pytest.fixture
def table(tmp_path):
    from tests.support.table import Table

    return Table(tmp_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With NO_SKIPS set, a test that lacks a tool fails."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped, but NO_SKIPS is set: {report.longrepr}"
    return report
