"""Asking the owner of each partition, and merging what they say."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from operator import itemgetter
from typing import Any, NamedTuple

import aiohttp
import orjson

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.topics import partition_for
from fiscalstream.logs import Sparingly
from streams.membership import Membership, Phase
from streams.views.local import Position
from streams.views.owner import Owner, unavailable

PEER_PATH = "/internal/views/"
_PEER_SECONDS = 8
_STREAM_PAGE = 2000


class Merged(NamedTuple):
    entries: list[tuple[Position, Any]]
    more: bool


class Cluster:
    """Every method raises TryAgainError rather than give an answer that lacks a partition."""

    def __init__(self, membership: Membership, owner: Owner, partitions: int, api_token: str) -> None:
        self.owner = owner
        self._membership, self._partitions = membership, partitions
        self._http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {api_token}"},
            timeout=aiohttp.ClientTimeout(total=_PEER_SECONDS, sock_connect=2),
        )
        self._log = Sparingly()

    async def aclose(self) -> None:
        await self._http.close()

    async def ask(self, view: str, *, about: str | None = None, **arguments: Any) -> list[Any]:
        """The answer of each worker, or with `about` only that of the subject's owner."""
        wanted = range(self._partitions) if about is None else [partition_for(about.encode(), self._partitions)]
        asked = [self._ask(url, view, share, arguments) for url, share in self._shares(wanted).items()]
        return [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked)

    async def page(
        self, view: str, after: Position | None, limit: int, *, about: str | None = None, **of: Any
    ) -> Merged:
        """At least one entry where there is any. It may hold more than `limit`, when several workers answer."""
        shares = await self.ask(view, about=about, after=after, limit=limit, of=of)
        entries = sorted((entry for share in shares for entry in share["entries"]), key=itemgetter(0))
        # Past the end of a share that was cut short, we cannot know what comes next.
        frontier = min((share["entries"][-1][0] for share in shares if share["more"]), default=None)
        if frontier is None:
            return Merged(entries, False)
        return Merged([entry for entry in entries if entry[0] <= frontier], True)

    async def pages(
        self, view: str, after: Position | None = None, **of: Any
    ) -> AsyncIterator[list[tuple[Position, Any]]]:
        """A whole list, in bounded memory."""
        more = True
        while more:
            entries, more = await self.page(view, after, _STREAM_PAGE, **of)
            if entries:
                after = entries[-1][0]
                yield entries

    def _shares(self, partitions: Iterable[int]) -> dict[str | None, list[int]]:
        """Each partition under exactly one worker's URL, or under None if it is ours."""
        membership = self._membership
        if membership.phase is Phase.JOINING:
            raise TryAgainError(unavailable(membership))
        shares: defaultdict[str | None, list[int]] = defaultdict(list)
        for n in partitions:
            if n not in membership.partitions and membership.owners.get(n, membership.url) == membership.url:
                raise TryAgainError("two workers share one address: give each its own FISCALSTREAM_ADVERTISED_URL")
            shares[None if n in membership.partitions else membership.owners[n]].append(n)
        return shares

    async def _ask(self, url: str | None, view: str, partitions: list[int], arguments: dict[str, Any]) -> Any:
        if url is None:
            return await self.owner.answer(view, partitions, arguments)
        question = orjson.dumps({"partitions": partitions, "arguments": arguments})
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
                cause = "has another FISCALSTREAM_API_TOKEN" if answer.status == 401 else f"answered {answer.status}"
        except (aiohttp.ClientError, TimeoutError, ValueError):
            cause = "is out of reach"
        self._log.warn(f"Another worker {cause}", url=url)
        raise TryAgainError(f"the worker that owns part of the answer {cause}")
