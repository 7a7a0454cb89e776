"""The worker as a process: its parts, started and stopped in order."""

import asyncio
import socket
import sqlite3
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any

from yarl import URL

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading
from fiscalstream.kafka.installation import Installation, prepare
from fiscalstream.kafka.sender import Sender
from fiscalstream.logs import RateLimitedLog, describe, log
from fiscalstream.settings import Settings
from streams.processor.pipeline import Pipeline
from streams.queries.local_queries import LocalQueries
from streams.queries.queries import Queries
from streams.queries.router import Router, peer_session
from streams.runtime.app import build
from streams.runtime.fatal import die, exit_on_error
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics
from streams.runtime.topic_monitor import TopicMonitor
from streams.runtime.watchdog import Watchdog
from streams.runtime.workarounds.app import App
from streams.store.store import Store
from streams.web.api.context import Worker
from streams.web.server import serving

_SEND_SECONDS = 60
_STOP_SECONDS = 20


async def serve(settings: Settings, host: str, port: int, directory: Path) -> None:
    """Runs until SIGTERM or Ctrl-C. Raises NeedsOperatorError where it cannot start."""
    settings.required_api_token()
    stopping = hosting.stop_signal()
    name = socket.gethostname() if host in ("0.0.0.0", "::") else host
    url = URL(settings.advertised_url) if settings.advertised_url else URL.build(scheme="http", host=name, port=port)
    membership, metrics = Membership(str(url), settings.session_timeout), Metrics()
    worker = Worker(settings, membership, metrics, Watchdog(settings.stall_timeout, membership, metrics))
    with hosting.exclusive(directory), hosting.listen(host, port) as listener:
        async with serving(worker, listener):
            log.info("Worker listening", url=membership.url)
            async with hosting.running(_run(worker, directory, stopping)) as (run,):
                await hosting.until(stopping, [run])
                if worker.started:  # otherwise it is still waiting for Kafka, and holds nothing
                    await run


async def _run(worker: Worker, directory: Path, stopping: asyncio.Event) -> None:
    settings, membership, watchdog = worker.settings, worker.membership, worker.watchdog
    async with AsyncExitStack() as stack:
        installation, sender, reader = await _reach_kafka(settings, stack)
        store = stack.enter_context(closing(await asyncio.to_thread(_open_store, directory, installation)))
        pipeline = Pipeline(installation, store, sender, membership, worker.metrics.settled)
        monitor = TopicMonitor(settings, pipeline, reader, membership, worker.metrics)
        app = build(settings, membership, pipeline, monitor)
        local = stack.enter_context(closing(LocalQueries(membership, store, lambda: watchdog.lag(app))))
        peers = await stack.enter_async_context(peer_session(settings.required_api_token()))
        router = Router(membership, local, installation.partitions, peers)
        worker.started = Queries(router, settings.offline_overdue_hours)
        hosting.collect_garbage_rarely(200_000)
        async with hosting.running(
            _faust(app, stopping), watchdog.watch(app), watchdog.ask_kafka(app), monitor.watch(), _rederive(pipeline)
        ) as tasks:
            try:
                await hosting.until(stopping, tasks)
            except Exception as error:
                die(error)
            for task in tasks[1:]:
                task.cancel()
            await _stop(app)


async def _reach_kafka(settings: Settings, stack: AsyncExitStack) -> tuple[Installation, Sender, Any]:
    """The installation, a sender and the topic monitor's consumer. `stack` closes those two."""
    waiting = RateLimitedLog()
    while True:
        try:
            async with AsyncExitStack() as attempt:
                installation = await prepare(settings)
                sender = await attempt.enter_async_context(aclosing(await Sender.connect(settings, _SEND_SECONDS)))
                reader = await attempt.enter_async_context(reading(settings))
                stack.push_async_exit(attempt.pop_all())
                return installation, sender, reader
        except (TryAgainError, *KAFKA_TROUBLE) as error:
            waiting.warn("Waiting for Kafka", cause=describe(error))
            await asyncio.sleep(0.5)


def _open_store(directory: Path, installation: Installation) -> Store:
    try:
        return Store(directory, installation)
    except (sqlite3.Error, OSError) as error:
        raise NeedsOperatorError(
            f"the store in {directory} cannot be opened ({error}): free or repair its disk"
        ) from None


async def _rederive(pipeline: Pipeline) -> None:
    with exit_on_error(pipeline.store.directory):
        await pipeline.rederive()


async def _faust(app: App, stopping: asyncio.Event) -> None:
    await app.start()
    await app.wait_until_stopped()
    if not stopping.is_set():
        raise app.crash_reason or TryAgainError("Faust stopped by itself")


async def _stop(app: App) -> None:
    """Settles the batch in hand, commits, and leaves the group so that the partitions move at once."""
    try:
        async with asyncio.timeout(_STOP_SECONDS):
            await app.consumer.finish()
            await app.stop()
    except TimeoutError:
        die(
            TryAgainError("Kafka did not answer while stopping. Nothing is lost: the next owner replays"),
            status=0,
        )
