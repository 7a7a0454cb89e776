"""What a request handler can reach of the worker. It reaches the table only through `queries_of`."""

import hmac
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from aiohttp import web

from fiscalstream.archive.storage import Archive
from fiscalstream.errors import TryAgainError
from fiscalstream.settings import Settings
from streams.queries.following import Following
from streams.queries.local_queries import LocalQueries
from streams.queries.queries import Patience, Queries
from streams.queries.router import Router
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics
from streams.runtime.watchdog import Watchdog
from streams.web.access.caller import CALLER, Caller
from streams.web.access.gate import Gate
from streams.web.access.tokens import Tokens, hash_of
from streams.web.actions.desk import ActionLog, Desk


class _Started(NamedTuple):
    router: Router
    following: Following
    tokens: Tokens


@dataclass
class Worker:
    settings: Settings
    membership: Membership
    metrics: Metrics
    watchdog: Watchdog
    # The server is up before Kafka has been reached, and so before there are a table and tokens.
    _started: _Started | None = field(default=None, init=False)
    action_log: ActionLog = field(init=False, repr=False)  # set before `start`

    def start(self, router: Router, following: Following, tokens: Tokens) -> None:
        self._started = _Started(router, following, tokens)

    @property
    def has_started(self) -> bool:
        return self._started is not None

    @property
    def tokens(self) -> Tokens:
        return self._require_start().tokens

    @property
    def following(self) -> Following:
        """For its slots."""
        return self._require_start().following

    @property
    def local(self) -> LocalQueries:
        """For other workers' questions, and for its `directory`."""
        return self._require_start().router.local

    @cached_property
    def gate(self) -> Gate:
        return Gate(lambda caller: self.tokens.honours(caller))

    @cached_property
    def archive(self) -> Archive:
        """Raises NeedsOperatorError without ARCHIVE_URL, so ask for it only when there is a file to read."""
        return Archive.of(self.settings)

    def queries_for(self, caller: Caller) -> Queries:
        router, following, _ = self._require_start()
        return Queries(router, following, Patience.of(self.settings), caller.scope)

    def desk_for(self, caller: Caller) -> Desk:
        return Desk(self.queries_for(caller), self.action_log, caller.name)

    def is_api_token(self, given: str) -> bool:
        token = self.settings.required_api_token()
        return hmac.compare_digest(token.encode(), given.encode(errors="surrogatepass"))

    async def caller_with(self, given: str) -> Caller | None:
        """Whoever has this token, if it is one of those that `tokens` made."""
        sha256 = hash_of(given)
        return await self.tokens.caller(sha256) if sha256 else None

    def _require_start(self) -> _Started:
        if self._started is None:
            raise TryAgainError("a worker is waiting for Kafka")
        return self._started


WORKER = web.AppKey("worker", Worker)


def queries_of(request: web.Request) -> Queries:
    """Bound to the scope of the request's caller. A route with no access rule has no caller, and fails here."""
    return request.config_dict[WORKER].queries_for(request[CALLER])


def desk_of(request: web.Request) -> Desk:
    """Likewise. The caller's role has to be checked first."""
    return request.config_dict[WORKER].desk_for(request[CALLER])
