"""The questions that the API and the console ask, each answered for the whole cluster.

Items are JSON text, cut from the stored records, so that an answer is exactly what was published.
"""

import time
from collections import Counter
from typing import Any, NamedTuple

import orjson

from fiscalstream.times import from_millis, to_millis
from streams.table.index import HOUR
from streams.views import cursors
from streams.views.cluster import Cluster
from streams.views.filters import AttentionFilters, DeadLetterFilters, DocumentFilters, NoticeFilters, Paging


class Listing(NamedTuple):
    items: list[str]
    next: str | None

    def json(self) -> bytes:
        return orjson.dumps({"items": [orjson.Fragment(item) for item in self.items], "next": self.next})


class Queries:
    """Every method may raise TryAgainError, and one that takes a cursor BadRequestError."""

    def __init__(self, cluster: Cluster, offline_overdue_hours: float) -> None:
        self.cluster = cluster
        self._overdue_after = int(offline_overdue_hours * HOUR)

    async def document(self, subject: str) -> str | None:
        answers: list[str | None] = await self.cluster.ask("document", about=subject, subject=subject)
        return answers[0]

    async def history(self, subject: str, paging: Paging) -> Listing:
        return await self._list("history", paging, 1, about=subject, subject=subject)

    async def documents(self, wanted: DocumentFilters) -> Listing:
        if wanted.updated_since:
            since = to_millis(wanted.updated_since)
            return await self._list("documents_updated", wanted, 2, filters=wanted.given(), since=since)
        return await self._list("documents", wanted, 1, filters=wanted.given())

    async def notices(self, wanted: NoticeFilters) -> Listing:
        return await self._list("notices", wanted, 1, filters=wanted.given())

    async def dead_letters(self, wanted: DeadLetterFilters) -> Listing:
        return await self._list("dead_letters", wanted, 1, app=wanted.app, name=wanted.id)

    async def attention(self, wanted: AttentionFilters) -> Listing:
        return await self._list("attention", wanted, 2, filters=wanted.given(), overdue_before=self._overdue_before())

    async def attention_counts(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for share in await self.cluster.ask("attention_counts", overdue_before=self._overdue_before()):
            counts.update(dict(share))
        return counts

    async def feed(self) -> dict[str, Any]:
        """In the shape of `fiscalstream.models.Feed`."""
        shares = await self.cluster.ask("totals", first_hour=_now() // HOUR - 23)
        last: dict[tuple[str, str], int] = {}
        hourly: Counter[tuple[str, int]] = Counter()
        counts: Counter[tuple[str, str, str]] = Counter()
        for share in shares:
            for app, event_type, at in share["last"]:
                last[app, event_type] = max(at, last.get((app, event_type), 0))
            hourly.update({(app, hour): n for app, hour, n in share["hourly"]})
            counts.update({(app, kind, status): n for app, kind, status, n in share["counts"]})
        return {
            "last_events": [
                {"app": app, "event_type": event_type, "received_at": from_millis(at)}
                for (app, event_type), at in sorted(last.items())
            ],
            "lag": sum(await self.cluster.ask("lag")),
            "hourly": [
                {"app": app, "hour": from_millis(hour * HOUR), "events": n} for (app, hour), n in sorted(hourly.items())
            ],
            "documents": [
                {"app": app, "kind": kind, "status": status, "documents": n}
                for (app, kind, status), n in sorted(counts.items())
                if n and kind != "notice" and status != "merged"
            ],
            "notices": sum(n for (_, kind, _), n in counts.items() if kind == "notice"),
            "dead_letters": sum(share["dead_letters"] for share in shares),
        }

    def _overdue_before(self) -> int:
        return _now() - self._overdue_after

    async def _list(self, view: str, paging: Paging, width: int, **of: Any) -> Listing:
        """`width` is how many integers make up one of the view's positions."""
        after = cursors.read(view, paging.cursor, *[int] * width)
        entries, more = await self.cluster.page(view, after, paging.limit, **of)
        page = entries[: paging.limit]
        has_next = more or len(entries) > len(page)
        return Listing([item for _, item in page], cursors.write(view, page[-1][0]) if has_next else None)


def _now() -> int:
    return int(time.time() * 1000)
