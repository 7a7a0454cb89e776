"""The archiver as a process: its parts, started and stopped in order."""

import asyncio
import sqlite3
import time
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path

from archiver.attempts import Attempts
from archiver.download import Downloader
from archiver.jobs import Jobs
from archiver.positions import JobPositions
from archiver.reporter import Reporter
from archiver.scheduler import Scheduler
from archiver.server import serving
from fiscalstream import hosting
from fiscalstream.archive.reports import links_to_try
from fiscalstream.archive.storage import Archive
from fiscalstream.client.subscription import follow, reader_of
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.garbage import collect_garbage_rarely
from fiscalstream.kafka.topics import Topics, archiver_group
from fiscalstream.logs import RateLimitedLog, log
from fiscalstream.models import StatusEvent
from fiscalstream.retries import retry
from fiscalstream.settings import Settings


async def serve(settings: Settings, host: str, port: int, directory: Path) -> None:
    """Runs until SIGTERM or Ctrl-C. It waits for Kafka and for the archive, and raises for what needs a restart."""
    archive, stopping = Archive.of(settings), hosting.stop_signal()
    try:
        async with AsyncExitStack() as stack:
            stack.enter_context(hosting.exclusive(directory))
            listener = stack.enter_context(hosting.listen(host, port))
            jobs = stack.enter_context(closing(Jobs(directory / "jobs.sqlite3")))
            downloader = await stack.enter_async_context(aclosing(Downloader(settings.archive_hosts)))
            archiver = Archiver(settings, archive, downloader, jobs)
            await stack.enter_async_context(serving(listener, archiver.why_not_ready, archiver.metrics.registry))
            tasks = await stack.enter_async_context(
                hosting.running(archiver.read(), archiver.download(), archiver.reporter.run(), archiver.tidy())
            )
            log.info("Archiver listening", url=f"http://{host}:{port}", archive=settings.archive_url)
            collect_garbage_rarely(20_000)
            await hosting.until(stopping, tasks)
    except* sqlite3.OperationalError:
        raise NeedsOperatorError(
            f"the disk of {directory} is full or failing: free space there, or give the archiver another --data-dir. "
            "Nothing is lost, since its jobs are read from Kafka again"
        ) from None


class Archiver:
    def __init__(self, settings: Settings, archive: Archive, downloader: Downloader, jobs: Jobs) -> None:
        self._settings, self._archive, self._downloader, self._jobs = settings, archive, downloader, jobs
        self._positions = positions = JobPositions(settings.topic_prefix, jobs)
        self.reporter = Reporter(settings)
        self._attempts = attempts = Attempts(settings, archive, downloader, jobs, self.reporter)
        self.metrics = metrics = attempts.metrics
        metrics.gauge("serving", "1 once it has joined its group, unless its reports fail.", self._is_serving)
        metrics.gauge("archive_writable", "1 if its last write to the archive worked.", lambda: attempts.is_writable)
        metrics.gauge("partitions", "Partitions of the status topic that it owns.", lambda: positions.partitions)
        metrics.gauge("lag_records", "Records of those that it has yet to read.", positions.lag)
        metrics.gauge("waiting_files", "Files that wait for their first attempt.", lambda: jobs.count("new"))
        metrics.gauge("retrying_files", "Files that wait for another attempt.", lambda: jobs.count("retry"))

    def _is_serving(self) -> bool:
        return self._positions.is_member and self.reporter.is_connected

    def why_not_ready(self) -> str | None:
        if not self._attempts.is_writable:
            return "the archive cannot be written"
        return None if self._is_serving() else "waiting for Kafka"

    async def read(self) -> None:
        """Keeps the jobs in step with the documents."""
        prefix, positions, change_in = self._settings.topic_prefix, self._positions, reader_of(StatusEvent)
        topic, group = Topics.under(prefix).status, archiver_group(prefix)
        async with aclosing(follow(self._settings, topic, group, "earliest", lambda one: one, positions)) as records:
            async for record in records:
                if positions.is_member and (change := change_in(record)):
                    document = change.document
                    links = {link: self._downloader.host_of(link.url) or "" for link in links_to_try(document)}
                    seen = document.updated_at.timestamp()
                    self._jobs.want(document.subject, links, record.partition, record.offset, seen, time.time())

    async def download(self) -> None:
        warnings = RateLimitedLog()
        await retry(
            self._archive.prepare,
            on=NeedsOperatorError,
            every=2,
            on_retry=lambda error: warnings.warn("Waiting for the archive", error=error),
        )
        self._attempts.is_writable = True

        def may_start() -> bool:
            return self.reporter.has_room and self._positions.has_caught_up()

        await Scheduler(self._jobs, self._downloader.hosts, self._attempts.attempt, may_start).run()

    async def tidy(self) -> None:
        while True:
            await asyncio.sleep(60)
            self._jobs.forget_reported(time.time())
