"""The supervisor of `fiscalstream dev`: it starts and stops Kafka, an ingress, a worker and an archiver."""

import asyncio
import shlex
import shutil
import sys
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import uvloop

from fiscalstream import hosting, logs
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import prepare
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from fiscalstream.simulator import FileServer
from fiscalstream_cli import output
from fiscalstream_cli.local import demo, kafka
from fiscalstream_cli.local.children import Watch, child, exit_on_signals
from fiscalstream_cli.local.configuration import TOKEN_FILE, Configuration, configure, keep_out_of_git, published
from fiscalstream_cli.local.ports import HOST, Ports

_Result = TypeVar("_Result")
READY = "Ready. Ctrl-C stops everything."
_START_SECONDS = 300
_UNFINISHED = "the demo was stopped before its end: run it again"


def run(directory: Path, ports: Ports, *, with_demo: bool, once: bool) -> None:
    """Runs until SIGTERM or Ctrl-C, or with `once` until the demo has passed. If one service exits, all are stopped."""
    exit_on_signals(f"fiscalstream: {_UNFINISHED}" if once else 0)
    with hosting.exclusive(directory), hosting.exclusive(directory / "kafka"):
        keep_out_of_git()
        configuration = configure(directory, ports.checked())
        logs.configure(configuration.settings.log_level)
        start = kafka.command(directory / "kafka", kafka.properties(ports.kafka, directory / "kafka"))
        _say(f"Starting Kafka and the services. Their data is kept in {directory}")
        uvloop.run(_Supervisor(configuration, directory.resolve(), ports).serve(start, with_demo=with_demo, once=once))


class _Supervisor:
    """Children have sessions of their own, so that Ctrl-C reaches only us and Kafka is stopped last."""

    def __init__(self, configuration: Configuration, directory: Path, ports: Ports) -> None:
        self._configuration, self._directory, self._ports = configuration, directory, ports
        self._settings = configuration.settings
        self._stack = AsyncExitStack()
        self._watches: list[Watch] = []

    async def serve(self, start_kafka: Sequence[str], *, with_demo: bool, once: bool) -> None:
        self._stopping = hosting.stop_signal()
        async with self._stack:
            files = await self._stack.enter_async_context(FileServer(self._ports.files))
            is_ready = await self._start(start_kafka)
            if is_ready and not once:
                self._stack.enter_context(published(self._configuration, self._directory))
            example, start_archiver = None, partial(self._start_services, "archiver")
            if is_ready and with_demo:
                example = await self._unless_stopped(
                    demo.play(self._settings, self._directory, files.url, start_archiver)
                )
            elif is_ready:
                await start_archiver()
            if once and example is None:
                raise TryAgainError(_UNFINISHED)
            if not once and not self._stopping.is_set():
                self._say_where(example)
                await hosting.until(self._stopping, self._watches)

    async def _start(self, start_kafka: Sequence[str]) -> bool:
        """False if stopped meanwhile."""
        node = kafka.node(start_kafka, self._directory / "kafka", start_new_session=True)
        self._watches.append(await self._stack.enter_async_context(node))
        if not await self._unless_stopped(_topics_exist(self._settings)):
            return False
        return await self._start_services("worker", "ingress")

    async def _start_services(self, *names: str) -> bool:
        """False if stopped before they are ready."""
        ports = {name: getattr(self._ports, name) for name in names}
        for name, port in ports.items():
            home = self._directory / name
            home.mkdir(mode=0o700, exist_ok=True)
            command = [sys.executable, "-m", "fiscalstream_cli", name, f"--port={port}", f"--data-dir={home}"]
            options = {"cwd": home, "env": self._configuration.of_child(home), "start_new_session": True}
            service = child(f"the {name}", command, "its last lines above", **options)
            self._watches.append(await self._stack.enter_async_context(service))
        return bool(await self._unless_stopped(_are_ready(*(f"http://{HOST}:{port}" for port in ports.values()))))

    async def _unless_stopped(self, work: Coroutine[Any, Any, _Result]) -> _Result | None:
        """None on SIGTERM or Ctrl-C. Raises if a child dies first."""
        task, watch = asyncio.create_task(work), asyncio.create_task(hosting.until(self._stopping, self._watches))
        try:
            await asyncio.wait([task, watch], return_when=asyncio.FIRST_COMPLETED)
            return task.result() if task.done() else watch.result()
        finally:
            task.cancel()
            watch.cancel()
            await asyncio.wait([task, watch])

    def _say_where(self, subject: str | None) -> None:
        settings, token = self._settings, f"cat {shlex.quote(str(self._directory / TOKEN_FILE))}"
        path = f"documents/{subject}" if subject else "feed"
        _say(
            "",
            f"Console   {settings.api_url}/console/",
            f"  token   {token}",
            *(f"Webhooks  {settings.ingress_url}/webhooks/{app}" for app in settings.apps),
            f"Kafka     {settings.kafka_bootstrap}, topic {settings.topic_prefix}.status",
            "",
            "In another terminal, in this directory:",
            f"  {_program()} tail",
            f"  {_program()} send invoice.authorized",
            f'  curl -H "Authorization: Bearer $({token})" {settings.api_url}/v1/{path}',
            "",
            READY,
        )


async def _topics_exist(settings: Settings) -> bool:
    """Creates the topics before the services start, so that they do not warn about a Kafka that is still starting."""
    return bool(await retry(lambda: prepare(settings), on=TryAgainError, every=0.3, within=_START_SECONDS))


async def _are_ready(*urls: str) -> bool:
    """Needs no deadline: a worker that makes no progress exits by itself."""

    async def ask_all() -> None:
        for url in urls:
            async with aiohttp.request("GET", f"{url}/readyz", raise_for_status=True):
                pass

    await retry(ask_all, on=(aiohttp.ClientError, TimeoutError), every=0.2)
    return True


def _program() -> str:
    """`make demo` leaves the command in a virtual environment that is not on the PATH."""
    script = Path(sys.executable).with_name("fiscalstream")
    if shutil.which(script.name) == str(script) or not script.exists():
        return script.name
    return shlex.quote(str(script.relative_to(Path.cwd()) if script.parent.parent.parent == Path.cwd() else script))


def _say(*lines: str) -> None:
    output.console().print("\n".join(lines), soft_wrap=True)
