"""Asking the owner of each partition, and merging what they say."""

import asyncio
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import aiohttp
import orjson

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.topics import partition_for
from fiscalstream.logs import RateLimitedLog
from fiscalstream.retries import retry
from streams.queries.local_queries import LocalQueries
from streams.queries.views.base import Position
from streams.runtime.membership import Membership

PEER_PATH = "/internal/views/"
_PEER_SECONDS = 8
_STREAM_PAGE = 2000
_WAIT_SECONDS = 5  # for partitions that are moving
_RETRIES_A_SECOND = 300  # roughly, for all waiting queries together, so that they do not slow a failover down


class _LastingError(TryAgainError):
    """Waiting a few seconds would not help."""


class Page(NamedTuple):
    entries: list[tuple[Position, Any]]
    reached: Position | None  # where the next page begins, if there is one


def peer_session(api_token: str) -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=_PEER_SECONDS, sock_connect=2)
    return aiohttp.ClientSession(headers={"Authorization": f"Bearer {api_token}"}, timeout=timeout)


class Views(ABC):
    """Every method raises TryAgainError rather than give an answer that lacks a partition."""

    @abstractmethod
    async def collect(self, view: str, *, about: str | None = None, **arguments: Any) -> list[Any]:
        """The rows of a set view from all partitions, or with `about` only from that subject's."""

    @abstractmethod
    async def page(self, view: str, after: Position | None, limit: int, *, about: str | None = None, **of: Any) -> Page:
        """A page of a list view. It may exceed `limit` if several workers answer, or be empty if few rows match."""

    async def pages(
        self, view: str, after: Position | None = None, **of: Any
    ) -> AsyncIterator[list[tuple[Position, Any]]]:
        """A whole list, in bounded memory."""
        while True:
            entries, after = await self.page(view, after, _STREAM_PAGE, **of)
            if entries:
                yield entries
            if after is None:
                return


class Router(Views):
    """Sees everything. A caller with a scope gets a `ScopedRouter` around it."""

    def __init__(
        self, membership: Membership, local: LocalQueries, partitions: int, peers: aiohttp.ClientSession
    ) -> None:
        self.local = local
        self._membership, self._partitions, self._http = membership, partitions, peers
        self._log = RateLimitedLog()
        self._in_flight = 0

    async def collect(self, view: str, *, about: str | None = None, **arguments: Any) -> list[Any]:
        return [row for rows in await self._ask_all(view, about, arguments) for row in rows]

    async def page(self, view: str, after: Position | None, limit: int, *, about: str | None = None, **of: Any) -> Page:
        pages = await self._ask_all(view, about, {"after": after, "limit": limit, "of": of})
        entries = sorted((entry for page in pages for entry in page["entries"]), key=itemgetter(0))
        # Past the end of one worker's page, we cannot know what comes next.
        reached = min((page["reached"] for page in pages if page["reached"]), default=None)
        return Page(entries if reached is None else [entry for entry in entries if entry[0] <= reached], reached)

    async def _ask_all(self, view: str, about: str | None, arguments: dict[str, Any]) -> list[Any]:
        """One answer from each worker concerned. It waits out a rebalance, and then asks only for what it lacks."""
        missing = set(range(self._partitions)) if about is None else {partition_for(about.encode(), self._partitions)}
        answers = []

        async def ask(url: str | None, shard: list[int]) -> None:
            answers.append(await self._ask(url, view, shard, arguments))
            missing.difference_update(shard)

        async def ask_for_missing() -> None:
            asked = [ask(url, shard) for url, shard in self._shards(sorted(missing)).items()]
            for error in filter(None, await asyncio.gather(*asked, return_exceptions=True)):
                raise error

        self._in_flight += 1
        try:
            every = max(0.1, self._in_flight / _RETRIES_A_SECOND)
            await retry(ask_for_missing, on=TryAgainError, unless=_LastingError, every=every, within=_WAIT_SECONDS)
        finally:
            self._in_flight -= 1
        return answers

    def _shards(self, partitions: Iterable[int]) -> dict[str | None, list[int]]:
        """Groups the partitions by their owner's URL. This worker's are under None."""
        membership, ours = self._membership, self._membership.assignment.actives
        if not membership.is_in_group:
            raise _LastingError(membership.why_unavailable())
        if membership.is_rebalancing:
            raise TryAgainError(membership.why_unavailable())
        shards: defaultdict[str | None, list[int]] = defaultdict(list)
        for n in partitions:
            if n not in ours and membership.owners[n] == membership.url:
                raise _LastingError("two workers share one address: give each its own FISCALSTREAM_ADVERTISED_URL")
            shards[None if n in ours else membership.owners[n]].append(n)
        return shards

    async def _ask(self, url: str | None, view: str, partitions: list[int], arguments: dict[str, Any]) -> Any:
        if url is None:
            return await self.local.answer(view, partitions, arguments)
        question = orjson.dumps({"partitions": partitions, "arguments": arguments})
        failure = TryAgainError
        try:
            # A peer answers for its own partitions or not at all, so nothing is forwarded twice.
            async with self._http.post(
                url.rstrip("/") + PEER_PATH + view, data=question, allow_redirects=False
            ) as answer:
                if answer.status in (200, 503):
                    said = orjson.loads(await answer.read())
                    if answer.status == 503:
                        raise TryAgainError(said["detail"])
                    return said
                failure = _LastingError
                cause = "has another FISCALSTREAM_API_TOKEN" if answer.status == 401 else f"answered {answer.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError):
            cause = "is out of reach"
        self._log.warn(f"Another worker {cause}", url=url)
        raise failure(f"the worker that owns part of the answer {cause}")
