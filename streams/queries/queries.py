"""The queries of the API and the console, each answered for the whole installation.

Items are JSON text, cut from the stored records, so that an answer is exactly what was published.
"""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import chain, repeat
from operator import itemgetter
from typing import Any, NamedTuple, Self

import orjson

from fiscalstream.filters import (
    ActionFilters,
    AttentionCriteria,
    AttentionFilters,
    ChangeFilters,
    DeadLetterFilters,
    DocumentFilters,
    Filters,
    NoticeFilters,
    Paging,
)
from fiscalstream.lifecycle import files, keys
from fiscalstream.lifecycle.actions import ListName
from fiscalstream.lifecycle.books import issuer_of
from fiscalstream.lifecycle.fields import State
from fiscalstream.settings import Settings
from fiscalstream.tffiscal.access_key import issuer_in
from fiscalstream.times import from_millis, to_millis
from streams.queries import cursors, issuers, settled
from streams.queries.changes import Reader
from streams.queries.following import Following
from streams.queries.router import Page, Views
from streams.queries.scope import EVERYTHING, Scope
from streams.queries.scoped_router import ScopedRouter
from streams.store.index import HOUR


class Listing(NamedTuple):
    items: list[str]
    next: str | None

    def json(self) -> bytes:
        return orjson.dumps({"items": [orjson.Fragment(item) for item in self.items], "next": self.next})


class Patience(NamedTuple):
    """In milliseconds: until an offline note is overdue, and until an expected document has no answer."""

    offline_limit: int
    answer_limit: int

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(int(settings.offline_overdue_hours * HOUR), int(settings.no_answer_minutes * 60_000))


class Queries:
    """For one request. What is outside `scope` does not exist here, whichever method or view is asked.

    Every method may raise TryAgainError, and one that takes a cursor BadRequestError.
    """

    def __init__(self, router: Views, following: Following, patience: Patience, scope: Scope) -> None:
        self.router = router if scope == EVERYTHING else ScopedRouter(router, scope)
        self._everything, self._following, self._scope = router, following, scope
        self._patience = patience

    async def scope_with_companies(self) -> Scope:
        return await issuers.with_companies(self._everything, self._scope)

    async def document(self, subject: str) -> str | None:
        return next(iter(await self.router.collect("document", about=subject, subject=subject)), None)

    async def wait(self, subject: str, after: int, seconds: float) -> str | None:
        """The document once its version is above `after` or a new event has come for it. None when the time is up."""
        return await self._following.waits.wait(self.document, subject, after, seconds)

    @asynccontextmanager
    async def changes(self, wanted: ChangeFilters, cursor: str | None, *, will_wait: bool) -> AsyncIterator[Reader]:
        asked = Scope.of(wanted.app, [wanted.issuer_tax_id] if wanted.issuer_tax_id else None)
        is_by_issuer = asked.issuers is not None or self._scope.issuers is not None

        async def matches(document: State, read_at: float) -> bool:
            if is_by_issuer and not document["issuer_tax_id"] and (company := issuer_of(document)):
                issuer = await self._following.sole_issuers.of(self._everything, company, read_at)
                document = document | {"issuer_tax_id": issuer}
            is_wanted = wanted.kind in (None, document["kind"]) and asked.has(document["app"], issuer_of(document))
            return is_wanted and self._scope.has_document(document)

        async with self._following.changes.reader(
            cursor, matches, is_latest=wanted.start == "latest", will_wait=will_wait
        ) as reader:
            yield reader

    async def key(self, access_key: str, app: str | None) -> State | None:
        """In the shape of `fiscalstream.models.KeyStatus`."""
        return keys.most_cautious(filter(None, await self.router.collect("key_statuses", key=access_key, app=app)))

    async def known_keys(self, app: str | None, access_keys: list[str]) -> list[State]:
        """The given keys that some document has, in the shape of `fiscalstream.models.KnownKey`."""
        with_id, held = set(), defaultdict[str, list[State]](list)
        found = await self.router.collect("known_keys", wanted=access_keys, app=app) if access_keys else []
        for key, has_id, its_files in found:
            held[key] += its_files
            if has_id:
                with_id.add(key)
        return [
            {"access_key": key, "has_id": key in with_id, "files": files.best_of(held[key])} for key in sorted(held)
        ]

    async def files(self, access_key: str, app: str | None) -> list[State]:
        """In the shape of `fiscalstream.models.File`: the best, where several documents have the key."""
        return [file for known in await self.known_keys(app, [access_key]) for file in known["files"]]

    async def own_issuers(self, app: str | None) -> list[str]:
        """The issuers that have results, or that an import named as the company's own."""
        return sorted({issuer for of, issuer in await self.router.collect("own_issuers") if app in (None, of)})

    async def imports(self, app: str | None) -> list[State]:
        """In the shape of `fiscalstream.models.ImportBatch`, newest first."""
        records: Counter[tuple[int, str, str]] = Counter()
        undone = set()
        for of, name, at, n, stands in await self.router.collect("batches", app=app):
            records[at, of, name] += n
            if not stands:
                undone.add((at, of, name))
        latest = {run[1:]: run for run in sorted(records)}
        return [
            {"app": run[1], "batch": run[2], "imported_at": from_millis(run[0])}
            | {"records": records[run], "is_undone": run in undone}
            for run in sorted(latest.values(), reverse=True)
        ]

    async def history(self, subject: str, paging: Paging) -> Listing:
        return await self._list("history", paging, 1, about=subject, subject=subject)

    async def documents(self, wanted: DocumentFilters) -> Listing:
        filters = await self._given(wanted)
        if wanted.updated_since:
            return await self._list(
                "documents_updated", wanted, 2, filters=filters, since=to_millis(str(wanted.updated_since))
            )
        return await self._list("documents", wanted, 1, filters=filters)

    async def notices(self, wanted: NoticeFilters) -> Listing:
        return await self._list("notices", wanted, 1, filters=wanted.given())

    async def dead_letters(self, wanted: DeadLetterFilters) -> Listing:
        return await self._list("dead_letters", wanted, 1, app=wanted.app, name=wanted.id, subject=wanted.subject)

    async def attention(self, wanted: AttentionFilters) -> Listing:
        order = wanted.order or "oldest"
        after = cursors.read("attention", wanted.cursor, *[int] * (4 if order == "urgent" else 2))
        of = await self._for_attention(wanted)
        entries: list[Any] = []
        for size in chain([max(wanted.limit + 10, 50)], repeat(1000)):  # more at once, where many were settled
            page, after = await self.router.page("attention", after, size, order=order, **of)
            entries += await settled.unsettled(self.router, page)
            if after is None or len(entries) >= wanted.limit or (entries and len(page) < wanted.limit):
                break
        items, cursor = _listing("attention", Page(entries, after), wanted.limit)
        return Listing(await settled.completed(self.router, items), cursor)

    async def entries_of(self, subjects: list[str]) -> dict[str | None, State]:
        """The attention entries of these subjects. A failed e-mail's has its key's `issuer`, and no document."""
        of, found = await self._for_attention(AttentionCriteria()), {}
        of["filters"] = {"subject": subjects}
        async for page in self.router.pages("attention", order="oldest", **of):
            for _, (item, link) in await settled.unsettled(self.router, page):
                entry = orjson.loads(item)
                found[entry["subject"]] = entry | {"issuer": "email" in link and issuer_in(link["email"][3])}
        return found

    async def attention_totals(self, wanted: AttentionCriteria | None = None) -> tuple[Counter[str], Counter[str]]:
        """By reason: all entries, and those that are overdue."""
        return await settled.totals(self.router, **await self._for_attention(wanted or AttentionCriteria()))

    async def attention_counts(self, wanted: AttentionCriteria | None = None) -> Counter[str]:
        return (await self.attention_totals(wanted))[0]

    async def actions(self, name: ListName, wanted: ActionFilters) -> Listing:
        return await self._list("actions", wanted, 1, name=name, filters=await self._given(wanted))

    async def actions_by(self, name: ListName, column: str, wanted: list[str]) -> list[tuple[State, str, str]]:
        """See `views.actions.actions_by`."""
        return await self.router.collect("actions_by", name=name, column=column, wanted=wanted)

    async def issuer_names(self) -> dict[str, str]:
        """By tax id, as the XML of its latest note has it."""
        found = await self.router.collect("issuer_names")
        return {issuer: name for _, issuer, _, name in sorted(found, key=itemgetter(2, 3))}

    async def feed(self) -> dict[str, Any]:
        """In the shape of `fiscalstream.models.Feed`."""
        partitions = await self.router.collect("totals", first_hour=_now() // HOUR - 23)
        last: dict[tuple[str, str], int] = {}
        hourly: Counter[tuple[str, int]] = Counter()
        counts: Counter[tuple[str, str, str]] = Counter()
        for totals in partitions:
            for app, event_type, at in totals["last"]:
                last[app, event_type] = max(at, last.get((app, event_type), 0))
            hourly.update({(app, hour): n for app, hour, n in totals["hourly"]})
            counts.update({(app, kind, status): n for app, kind, status, n in totals["counts"]})
        return {
            "last_events": [
                {"app": app, "event_type": event_type, "received_at": from_millis(at)}
                for (app, event_type), at in sorted(last.items())
            ],
            "lag": sum(await self.router.collect("lag")),
            "hourly": [
                {"app": app, "hour": from_millis(hour * HOUR), "events": n} for (app, hour), n in sorted(hourly.items())
            ],
            "documents": [
                {"app": app, "kind": kind, "status": status, "documents": n}
                for (app, kind, status), n in sorted(counts.items())
                if n and kind != "notice"
            ],
            "notices": sum(n for (_, kind, _), n in counts.items() if kind == "notice"),
            "dead_letters": sum(totals["dead_letters"] for totals in partitions),
        }

    async def _for_attention(self, wanted: AttentionCriteria) -> dict[str, Any]:
        filters = await self._given(wanted) | ({"subject": [wanted.subject]} if wanted.subject else {})
        clock = {"now": _now(), **self._patience._asdict()}
        return {"filters": filters, "clock": clock, "clashes": await settled.clashes(self.router)}

    async def _given(self, wanted: Filters) -> dict[str, Any]:
        """A filter by issuer also finds documents that name no issuer, if their company is known to belong to it."""
        filters: dict[str, Any] = wanted.given()
        if issuer := filters.get("issuer_tax_id"):
            filters["issuer_tax_id"] = [issuer, *await issuers.companies_under(self.router, issuer)]
        return filters

    async def _list(self, view: str, paging: Paging, width: int, **of: Any) -> Listing:
        """`width` is how many integers make up one of the view's positions."""
        after = cursors.read(view, paging.cursor, *[int] * width)
        return _listing(view, await self.router.page(view, after, paging.limit, **of), paging.limit)


def _listing(view: str, page: Page, limit: int) -> Listing:
    reached = page.entries[limit - 1][0] if len(page.entries) > limit else page.reached
    return Listing([item for _, item in page.entries[:limit]], cursors.write(view, reached) if reached else None)


def _now() -> int:
    return int(time.time() * 1000)
