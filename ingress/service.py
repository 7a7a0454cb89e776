"""The ingress as a process: its parts, started and stopped in order."""

import asyncio
import sqlite3
from collections.abc import Mapping
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import client_options
from fiscalstream.logs import log
from fiscalstream.settings import PREFIX, Settings
from ingress import quarantine
from ingress.disk import Disk
from ingress.outlet import Outlet
from ingress.receiver import Receiver
from ingress.server import serving
from ingress.shelf import QUARANTINE, SPOOL, Shelf
from ingress.verify import Credentials

_FIRST_TRY_SECONDS = 3


def credentials_of(settings: Settings) -> dict[str, Credentials]:
    if not settings.apps:
        raise NeedsOperatorError(
            f"no app is set up: set {PREFIX}APPS__<APP>__SECRET to a TF Fiscal application's app_secret"
        )
    return {name: Credentials(app) for name, app in settings.apps.items()}


def open_spool(settings: Settings, directory: Path) -> Shelf:
    return Shelf(directory / SPOOL, settings.spool_mib)


def open_quarantine(settings: Settings, directory: Path) -> Shelf:
    return Shelf(directory / QUARANTINE, settings.quarantine_mib)


async def serve(settings: Settings, host: str, port: int, directory: Path) -> None:
    """Runs until SIGTERM or Ctrl-C. Raises NeedsOperatorError where it cannot start."""
    apps, stopping = credentials_of(settings), hosting.stop_signal()
    client_options(settings)  # a certificate that cannot be read is found now
    async with AsyncExitStack() as stack:
        stack.enter_context(hosting.exclusive(directory))
        listener = stack.enter_context(hosting.listen(host, port))
        spool = await stack.enter_async_context(aclosing(Disk(open_spool(settings, directory))))
        held = await stack.enter_async_context(aclosing(Disk(open_quarantine(settings, directory))))
        outlet = Outlet(settings, spool)
        # Kafka may keep the first attempt waiting, and the ingress is ready without it.
        asyncio.get_running_loop().call_later(_FIRST_TRY_SECONDS, outlet.has_tried.set)
        tasks = await stack.enter_async_context(
            hosting.running(outlet.run(), _watch(spool, held), _release(settings, directory, apps))
        )
        await stack.enter_async_context(serving(Receiver(apps, outlet, spool, held), listener))
        log.info("Ingress listening", url=f"http://{host}:{port}/webhooks/<app>", apps=sorted(apps))
        hosting.collect_garbage_rarely(20_000)
        await hosting.until(stopping, tasks)


async def _watch(*disks: Disk) -> None:
    while True:
        for disk in disks:
            await disk.refresh()
        await asyncio.sleep(1)


async def _release(settings: Settings, directory: Path, apps: Mapping[str, Credentials]) -> None:
    """Releases what was on time and verifies now. Secrets change only with a restart, so once is enough."""

    def attempt() -> bool:
        with (
            closing(open_quarantine(settings, directory)) as held,
            closing(open_spool(settings, directory)) as spool,
        ):
            outcomes = quarantine.release(held, spool, apps, lambda one: one.note == quarantine.ON_TIME)
        if outcomes["released"]:
            log.info("Released deliveries from the quarantine", released=outcomes["released"])
        return not outcomes["no_room"]

    while True:
        try:
            if await asyncio.to_thread(attempt):
                return
        except (sqlite3.Error, NeedsOperatorError) as error:
            log.warning("The quarantine could not be released, and will be tried again", error=error)
        await asyncio.sleep(5)
