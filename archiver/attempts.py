"""One attempt at a job: download, check, store, and only then report."""

import random
import time
from functools import partial

from archiver import checks
from archiver.download import Downloader, DownloadError
from archiver.jobs import Job, Jobs
from archiver.metrics import Metrics
from archiver.reporter import Reporter
from fiscalstream.archive import reports
from fiscalstream.archive.storage import Archive, FileKind, StoredFile
from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.logs import RateLimitedLog, describe
from fiscalstream.settings import Settings

_FINAL = ("forbidden", "not_found", "gone", "too_large", *checks.REASONS)
REASONS = (*_FINAL, "host_not_allowed", "unreachable")
_LONGEST_WAIT_SECONDS = 600
_FAILURES_TO_REPORT = 3  # fewer failed attempts take only seconds, and are not worth a new version of the document
_FAILURES_TO_GIVE_UP = 15  # about an hour's worth, and only once the link has expired
_STORAGE_PAUSE_SECONDS = 2
_REPORTED_SECONDS = 3600  # for the workers to publish the outcome


class Attempts:
    def __init__(
        self, settings: Settings, archive: Archive, downloader: Downloader, jobs: Jobs, reporter: Reporter
    ) -> None:
        self._settings, self._archive, self._downloader = settings, archive, downloader
        self._jobs, self._reporter = jobs, reporter
        self._warnings = RateLimitedLog()
        self.metrics = Metrics(REASONS)
        self.is_writable = False  # as of the last write

    async def attempt(self, job: Job) -> float:
        """Returns how many seconds to wait before starting another job on the same host."""
        try:
            report = await self._fetch(job.link)
        except DownloadError as error:
            self._failed(job, error.why, error.detail)
            return error.pause
        except checks.BadFileError as error:
            self._failed(job, str(error), "it is kept under set-aside/")
        except NeedsOperatorError as error:
            self._failed(job, "not_stored", str(error))
            return _STORAGE_PAUSE_SECONDS
        except Exception as error:  # a file that no check foresaw must not stop all the others
            self._failed(job, "unreachable", describe(error))
        else:
            self.metrics.stored.labels(job.link.kind).inc()
            self._finish(job, report, time.time() + _REPORTED_SECONDS)
        return 0

    async def _fetch(self, link: reports.Link) -> Delivery:
        content = await self._downloader.get(link.url)
        try:
            note = checks.check(link, content)
        except checks.BadFileError:
            await self._store("set-aside", link, content)
            raise
        file = await self._store(link.kind, link, content)
        return reports.file_held(
            link, file.sha256, len(content), note, is_test_app=link.app in self._settings.test_apps
        )

    async def _store(self, kind: FileKind, link: reports.Link, content: bytes) -> StoredFile:
        try:
            file = await self._archive.put(kind, link.access_key, content)
        except NeedsOperatorError:
            self.is_writable = False
            raise
        self.is_writable = True
        return file

    def _failed(self, job: Job, why: str, detail: str) -> None:
        link, now, failures = job.link, time.time(), job.failures + 1
        self._warnings.warn(f"A file was not archived: {why}", detail=detail, file=link.kind, key=link.access_key)
        is_hopeless = now > job.expires and (why == "host_not_allowed" or failures >= _FAILURES_TO_GIVE_UP)
        if why in _FINAL or (is_hopeless and why != "not_stored"):
            self.metrics.refused.labels(why).inc()
            self._finish(job, reports.file_refused(link, why, is_final=True), now + _REPORTED_SECONDS)
        elif why == "host_not_allowed":
            # Only another ARCHIVE_HOSTS can help. The job stays open, so the next start tries it again.
            self.metrics.refused.labels(why).inc()
            self._finish(job, reports.file_refused(link, why, is_final=False), job.expires)
        else:
            self.metrics.retries.inc()
            self._jobs.retry(job, now + min(2**failures, _LONGEST_WAIT_SECONDS) * random.uniform(0.5, 1))
            if failures == _FAILURES_TO_REPORT and link.kind == "xml":
                self._reporter.add(reports.file_refused(link, why, is_final=False), lambda: None)

    def _finish(self, job: Job, report: Delivery, keep_until: float) -> None:
        self._reporter.add(report, partial(self._jobs.reported, job, keep_until))
