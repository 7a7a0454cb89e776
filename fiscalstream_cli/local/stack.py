"""A `fiscalstream dev` for a test suite: on free ports, in its own directory, and with none of the user's settings."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import aiohttp
from dotenv import dotenv_values

from fiscalstream import hosting, limits
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import prepare
from fiscalstream.kafka.progress import wait_for_workers
from fiscalstream.retries import poll
from fiscalstream.settings import DEV_ENV, PREFIX, Settings
from fiscalstream.simulator import Webhook, play
from fiscalstream_cli.local.children import blocking_child
from fiscalstream_cli.local.ports import HOST, Ports
from fiscalstream_cli.local.supervisor import READY
from fiscalstream_cli.operating.scrape import scrape

_SEND_SECONDS = 120
_POLL_SECONDS = 0.1
_LINES_SHOWN = 5


class Dev:
    """The running command."""

    def __init__(self, process: "subprocess.Popen[bytes]", directory: Path, log: Path, ports: Ports) -> None:
        self._process, self._directory, self._log, self.ports = process, directory, log, ports

    def variables(self) -> dict[str, str]:
        """Waits until it is ready, and gives the settings that lead to it. Raises NeedsOperatorError if it exits."""
        while READY not in self._output():
            self.require_running()
            time.sleep(_POLL_SECONDS)
        saved = dotenv_values(self._directory / DEV_ENV, interpolate=False)
        return {name: value or "" for name, value in saved.items()}

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise NeedsOperatorError(self.with_log("The test stack is not running"))

    def with_log(self, message: str) -> str:
        return "\n".join([f"{message}. The end of {self._log}:", *self._output().splitlines()[-_LINES_SHOWN:]])

    def _output(self) -> str:
        return self._log.read_text("utf-8", errors="replace")


@contextmanager
def launched(directory: Path, apps: Sequence[str]) -> Iterator[Dev]:
    """`directory` must be empty. Leaving the block stops every process, and so does the death of this one."""
    with Ports.reserved() as ports, (log := directory / "dev.log").open("wb") as output:
        own = {
            "PARTITIONS": "3",
            "SECRETS_DIR": str(directory),
            "ARCHIVE_HOSTS": f"{HOST}:{ports.files}",  # so that a recorded webhook's links are not followed
            **{f"APPS__{app.upper()}__SECRET": os.urandom(24).hex() for app in apps},
        }
        env = {name: value for name, value in os.environ.items() if not is_setting(name)}
        env |= {PREFIX + name: value for name, value in own.items()}
        options = [f"--{name}-port={port}" for name, port in ports._asdict().items()]
        command = [sys.executable, "-m", "fiscalstream_cli", "dev", *options]
        with blocking_child(command, cwd=directory, env=env, stdout=output, stderr=output) as process:
            yield Dev(process, directory, log, ports)


def is_setting(variable: str) -> bool:
    return variable.upper().startswith(PREFIX)


class Stack:
    """Kafka, an ingress, a worker and an archiver. `settings` lead to them, and `files` serves invented files."""

    def __init__(self, dev: Dev, settings: Settings, default_app: str) -> None:
        self.settings, self.files = settings, f"http://{HOST}:{dev.ports.files}"
        self._dev, self._default_app = dev, default_app

    def send(self, webhooks: Iterable[Webhook], *, app: str | None = None) -> None:
        """Posts them in order, and blocks until their changes are on the status topic and in the query API.

        The archiver's changes may come later. Raises BadRequestError if the ingress refuses a webhook, and
        another FiscalstreamError, with the end of the log, if the stack has stopped or is stuck.
        """
        if isinstance(webhooks, Webhook):
            raise BadRequestError("send takes a list of webhooks: put this one in a list")
        app = app or self._default_app
        if app not in self.settings.apps:
            raise BadRequestError(f"the stack has no app {app!r}: add it to pytest's option fiscalstream_apps")
        webhooks = list(webhooks)
        if any(len(one.body) > limits.BODY_BYTES for one in webhooks):  # the ingress may hang up before we read its 413
            raise BadRequestError(f"a body is over {limits.BODY_BYTES} bytes, which the ingress refuses with 413")
        thread = ThreadPoolExecutor(1)  # an async test's own loop is running on this one
        try:
            thread.submit(asyncio.run, self._unless_stopped(webhooks, app)).result()
        except (aiohttp.ClientError, TimeoutError, TryAgainError, *KAFKA_TROUBLE) as error:
            message = f"The test stack did not process the webhooks ({type(error).__name__})"
            raise TryAgainError(self._dev.with_log(message)) from None
        finally:
            thread.shutdown(wait=False)  # after Ctrl-C, the thread ends when the stack does

    async def _unless_stopped(self, webhooks: list[Webhook], app: str) -> None:
        async with asyncio.timeout(_SEND_SECONDS), hosting.running(self._watch(), self._send(webhooks, app)) as tasks:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()

    async def _watch(self) -> None:
        while True:
            self._dev.require_running()
            await asyncio.sleep(_POLL_SECONDS)

    async def _send(self, webhooks: list[Webhook], app: str) -> None:
        settings = self.settings
        url, secret = f"{settings.ingress_url}/webhooks/{app}", settings.apps[app].secret.get_secret_value()
        if refused := sorted(set(await play(webhooks, url, secret, at_once=1)) - {200}):
            raise BadRequestError(self._dev.with_log(f"The ingress answered a webhook with {refused[0]}"))
        await poll(self._spool_is_empty, every=_POLL_SECONDS)  # on a busy machine, it spools
        await wait_for_workers(settings, await prepare(settings))

    async def _spool_is_empty(self) -> bool:
        return not (await scrape("ingress", self.settings.ingress_url, "INGRESS_URL")).value("spool_deliveries")
