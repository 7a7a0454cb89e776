"""What a request handler can reach of the worker."""

import hmac
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from fiscalstream.archive.storage import Archive
from fiscalstream.errors import TryAgainError
from fiscalstream.settings import Settings
from streams.queries.queries import Queries
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics
from streams.runtime.watchdog import Watchdog


@dataclass
class Worker:
    settings: Settings
    membership: Membership
    metrics: Metrics
    watchdog: Watchdog
    # The server is up before Kafka has been reached, and so before there is a table.
    started: Queries | None = None

    @property
    def queries(self) -> Queries:
        if self.started is None:
            raise TryAgainError("a worker is waiting for Kafka")
        return self.started

    @cached_property
    def archive(self) -> Archive:
        """Raises NeedsOperatorError without ARCHIVE_URL, so ask for it only when there is a file to read."""
        return Archive.of(self.settings)

    def is_api_token(self, given: str) -> bool:
        token = self.settings.required_api_token()
        return hmac.compare_digest(token.encode(), given.encode(errors="surrogatepass"))


WORKER = web.AppKey("worker", Worker)
