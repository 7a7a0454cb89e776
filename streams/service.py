"""The worker as a process: its parts, started and stopped in order."""

import asyncio
import os
import resource
import socket
import sqlite3
import time
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path
from typing import Any, NoReturn

from yarl import URL

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.garbage import collect_garbage_rarely
from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading
from fiscalstream.kafka.installation import Installation, prepare
from fiscalstream.kafka.installation_log import InstallationLog
from fiscalstream.kafka.sender import Sender
from fiscalstream.logs import RateLimitedLog, describe, log
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from streams.processor.pipeline import Pipeline
from streams.queries.following import Following
from streams.queries.local_queries import LocalQueries
from streams.queries.router import Router, peer_session
from streams.queries.topic_reader import TopicReader
from streams.runtime.app import App
from streams.runtime.fatal import die, die_after, exit_on_error, refusing_if_forbidden
from streams.runtime.lag import Lag
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics
from streams.runtime.topic_monitor import TopicMonitor
from streams.runtime.watchdog import Watchdog
from streams.store.store import Store
from streams.web.access.caller import API_TOKEN
from streams.web.access.tokens import Tokens
from streams.web.actions.desk import ActionLog
from streams.web.api.context import Worker
from streams.web.server import serving

_SEND_SECONDS = 60
_STOP_SECONDS = 20
_STOPPED_LATE = TryAgainError("stopping took too long, as when Kafka is away. Nothing is lost: the next owner replays")
_OPEN_FILES = 32_768


async def serve(settings: Settings, host: str, port: int, directory: Path) -> None:
    """Runs until SIGTERM or Ctrl-C, and then ends the process. Raises NeedsOperatorError where it cannot start."""
    settings.required_api_token()
    stopping = hosting.stop_signal()
    name = socket.gethostname() if host in ("0.0.0.0", "::") else host
    url = URL(settings.advertised_url) if settings.advertised_url else URL.build(scheme="http", host=name, port=port)
    membership = Membership(str(url), settings.session_timeout)
    worker = Worker(settings, membership, Metrics(), Watchdog(settings.stall_timeout, membership))
    _allow_open_files()
    os.environ["TMPDIR"] = str(directory.resolve())  # the XLSX library keeps whole sheets there, and /tmp may be memory
    with hosting.exclusive(directory), hosting.listen(host, port) as listener:
        async with AsyncExitStack() as web_server:
            await web_server.enter_async_context(serving(worker, listener))
            log.info("Worker listening", url=membership.url)
            async with hosting.running(_run(worker, directory, stopping, web_server)) as (run,):
                await hosting.until(stopping, [run])
                die_after(_STOP_SECONDS, _STOPPED_LATE)
                if worker.has_started:  # otherwise it is still waiting for Kafka, and holds nothing
                    await run


async def _run(worker: Worker, directory: Path, stopping: asyncio.Event, web_server: AsyncExitStack) -> None:
    settings, membership, watchdog = worker.settings, worker.membership, worker.watchdog
    async with AsyncExitStack() as stack:
        installation, sender, reader, tokens = await _reach_kafka(settings, stack)
        store = stack.enter_context(closing(await asyncio.to_thread(_open_store, directory, installation)))
        pipeline = Pipeline(installation, store, sender, membership, worker.metrics.settled)
        monitor = TopicMonitor(settings, pipeline, reader, membership, worker.metrics)
        app = App(settings, membership, pipeline, monitor)
        lag = Lag(app)
        local = stack.enter_context(closing(LocalQueries(membership, store, lag.total)))
        peers = await stack.enter_async_context(peer_session(settings.required_api_token()))
        router = Router(membership, local, installation.partitions, peers)
        following = _following(settings, reader, installation)
        worker.action_log = ActionLog(installation, sender)
        worker.start(router, following, tokens)
        _connect_metrics(worker, app, lag)
        collect_garbage_rarely(200_000)
        async with hosting.running(
            _faust(app),
            _group_errors(app),
            watchdog.watch(pipeline, lag),
            lag.track(),
            monitor.watch(),
            tokens.follow(),
            following.run(),
            worker.metrics.attention.track(membership, worker.queries_for(API_TOKEN)),
            _rederive(pipeline),
        ) as tasks:
            try:
                await hosting.until(stopping, tasks)
            except Exception as error:
                die(error)
            for task in tasks[1:]:
                task.cancel()
            await _stop(app, web_server)


def _following(settings: Settings, consumer: Any, installation: Installation) -> Following:
    topics = installation.topics.rows, installation.topics.status
    changelog, status = (TopicReader(settings, consumer, topic, installation.partitions) for topic in topics)
    return Following(changelog, status, installation.history_id)


def _allow_open_files() -> None:
    """Raises the limit on open files: a partition takes up to seven, a wait takes one, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))


def _connect_metrics(worker: Worker, app: App, lag: Lag) -> None:
    metrics, membership = worker.metrics, worker.membership
    metrics.serving.set_function(lambda: membership.serves(membership.assignment.actives))
    metrics.partitions.set_function(lambda: len(membership.assignment.actives))
    metrics.standbys.set_function(lambda: len(membership.assignment.standbys))
    metrics.lag.set_function(lag.total)
    metrics.restore_remaining.set_function(lag.rows_to_restore)
    metrics.standby_lag.set_function(lag.standby_rows)
    metrics.waits.set_function(lambda: worker.following.wait_slots.taken)
    metrics.streams.set_function(lambda: worker.following.stream_slots.taken)
    metrics.progress.set_function(lambda: time.time() - worker.watchdog.seconds_still())

    async def count_rebalance(*_: object, **__: object) -> None:
        metrics.rebalances.inc()

    app.on_partitions_assigned.connect(count_rebalance)


async def _reach_kafka(settings: Settings, stack: AsyncExitStack) -> tuple[Installation, Sender, Any, Tokens]:
    """The installation, a sender, the topic monitor's consumer and the tokens. `stack` closes their connections."""
    waiting = RateLimitedLog()

    async def connect() -> tuple[Installation, Sender, Any, Tokens]:
        async with AsyncExitStack() as attempt:
            installation = await prepare(settings)
            sender = await attempt.enter_async_context(aclosing(await Sender.connect(settings, _SEND_SECONDS)))
            reader = await attempt.enter_async_context(reading(settings, isolation_level="read_committed"))
            follower = await attempt.enter_async_context(reading(settings, fetch_max_wait_ms=10))
            stack.push_async_exit(attempt.pop_all())
            tokens = Tokens(InstallationLog(installation.topics.installation, follower, sender))
            return installation, sender, reader, tokens

    return await retry(
        connect,
        on=(TryAgainError, *KAFKA_TROUBLE),
        every=0.5,
        on_retry=lambda error: waiting.warn("Waiting for Kafka", cause=describe(error)),
    )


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


async def _group_errors(app: App) -> None:
    with refusing_if_forbidden():
        await app.consumer.collect_group_errors()


async def _faust(app: App) -> None:
    await app.start()
    await app.wait_until_stopped()
    raise app.crash_reason or TryAgainError("Faust stopped by itself")


async def _stop(app: App, web_server: AsyncExitStack) -> NoReturn:
    """Settles the batch in hand, commits, leaves the group so that the partitions move at once, and ends the process.

    Faust's own stop has nothing left to do by then, and it hangs if it comes while Faust is still starting.
    """
    app.membership.is_stopping = True
    await app.consumer.finish()
    if app.membership.owners or app.tables.started:  # it has joined, or may be about to
        await app.consumer.leave_group()
    await web_server.aclose()
    with exit_on_error(app.pipeline.store.directory):
        app.pipeline.store.close()
    os._exit(0)
