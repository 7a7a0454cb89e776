"""What a request handler can reach of the worker."""

import hmac
from dataclasses import dataclass

from aiohttp import web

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

    def is_api_token(self, given: str) -> bool:
        token = self.settings.required_api_token()
        return hmac.compare_digest(token.encode(), given.encode(errors="surrogatepass"))


WORKER = web.AppKey("worker", Worker)
