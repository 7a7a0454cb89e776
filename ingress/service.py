"""The ingress as a process: its parts, started and stopped in order."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, aclosing, closing, suppress
from pathlib import Path
from typing import Any

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.garbage import collect_garbage_rarely
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.logs import RateLimitedLog, log
from fiscalstream.retries import poll
from fiscalstream.settings import PREFIX, Settings
from ingress.async_queue import DISK_ERRORS, AsyncDiskQueue
from ingress.directory import DataDirectory
from ingress.disk_queue import QUARANTINE, SPOOL, DiskQueue
from ingress.quarantine import ON_TIME, Quarantine
from ingress.receiver import Receiver
from ingress.server import serving
from ingress.sink import Sink, write_to_spool
from ingress.verify import Credentials

_FIRST_TRY_SECONDS = 3


def credentials_of(settings: Settings) -> dict[str, Credentials]:
    if not settings.apps:
        raise NeedsOperatorError(
            f"no app is set up: set {PREFIX}APPS__<APP>__SECRET to a TF Fiscal application's app_secret"
        )
    return {name: Credentials(app) for name, app in settings.apps.items()}


def open_spool(settings: Settings, directory: Path) -> DiskQueue:
    return DiskQueue(directory / SPOOL, settings.spool_mib)


def open_quarantine(settings: Settings, directory: Path) -> Quarantine:
    return Quarantine(directory / QUARANTINE, settings.quarantine_mib)


async def serve(
    settings: Settings, host: str, port: int, path: Path, kafka_settings: Callable[[], Settings] | None = None
) -> None:
    """Runs until SIGTERM or Ctrl-C. Raises NeedsOperatorError where it cannot start, but not for Kafka or a full disk.

    `kafka_settings`, if given, is asked before each attempt to connect.
    """
    apps, stopping = credentials_of(settings), hosting.stop_signal()
    directory = DataDirectory(settings, path)
    spool = AsyncDiskQueue("spool", settings.spool_mib, lambda: open_spool(settings, directory.claim()), write_to_spool)
    quarantine = AsyncDiskQueue(
        "quarantine", settings.quarantine_mib, lambda: open_quarantine(settings, directory.claim()), Quarantine.add
    )

    async def connect() -> Publisher:
        publisher = await directory.binding.connect(kafka_settings() if kafka_settings else settings, may_create=True)
        await asyncio.to_thread(directory.save_binding)
        return publisher

    async with AsyncExitStack() as stack:
        stack.enter_context(closing(directory))
        with suppress(hosting.DiskUnavailableError):
            directory.claim()
        listener = stack.enter_context(hosting.listen(host, port))
        for queue in (spool, quarantine):
            await stack.enter_async_context(aclosing(queue))
            await queue.start()
        sink = Sink(connect, spool)
        # Kafka may keep the first attempt waiting, and the ingress is ready without it.
        asyncio.get_running_loop().call_later(_FIRST_TRY_SECONDS, sink.has_tried.set)
        tasks = await stack.enter_async_context(
            hosting.running(sink.run(), _watch(directory, spool, quarantine), _release(settings, directory, apps))
        )
        receiver = Receiver(apps, sink, spool, quarantine, masks_addresses=settings.mask_email_addresses)
        await stack.enter_async_context(serving(receiver, listener))
        log.info("Ingress listening", url=f"http://{host}:{port}/webhooks/<app>", apps=sorted(apps))
        collect_garbage_rarely(20_000)
        await hosting.until(stopping, tasks)


async def _watch(directory: DataDirectory, *queues: AsyncDiskQueue[Any, Any, Any]) -> None:
    while True:
        await asyncio.to_thread(directory.save_binding)
        for queue in queues:
            await queue.refresh()
        await asyncio.sleep(1)


async def _release(settings: Settings, directory: DataDirectory, apps: Mapping[str, Credentials]) -> None:
    """Releases deliveries whose only fault was a signature that verifies now. Once is enough: secrets are fixed."""
    warnings = RateLimitedLog()

    def release() -> bool:
        """False if it has to be tried again."""
        try:
            with (
                closing(open_quarantine(settings, directory.claim())) as quarantine,
                closing(open_spool(settings, directory.claim())) as spool,
            ):
                outcomes = quarantine.release(spool, apps, lambda _, best: best.note == ON_TIME)
        except DISK_ERRORS as error:
            warnings.warn("The quarantine could not be released, and will be tried again", error=error)
            return False
        if outcomes["released"]:
            log.info("Released deliveries from the quarantine", released=outcomes["released"])
        return not outcomes["no_room"]

    await poll(lambda: asyncio.to_thread(release), every=5)
