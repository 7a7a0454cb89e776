"""The query API, typed."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Concatenate, Literal, ParamSpec, Self, TypeVar

from pydantic import BaseModel
from yarl import URL

from fiscalstream import subjects
from fiscalstream.client.actions import Actions
from fiscalstream.client.api import Api, NotFoundError
from fiscalstream.client.changes import Changes
from fiscalstream.filters import (
    ActionCriteria,
    AttentionCriteria,
    DeadLetterCriteria,
    DocumentCriteria,
    IssuerFilters,
    NoticeCriteria,
)
from fiscalstream.models import (
    AttentionItem,
    Book,
    DeadLetter,
    Dismissal,
    Document,
    Expectation,
    Feed,
    HistoryEntry,
    ImportBatch,
    KeyStatus,
    KnownKey,
    Notice,
    Page,
    Void,
)
from fiscalstream.settings import Settings, load_settings
from fiscalstream.tffiscal.access_key import from_pasted

_Model = TypeVar("_Model", bound=BaseModel)
_Items = TypeVar("_Items")
_Filters = ParamSpec("_Filters")
_PAGE = 500
_KEYS_PER_URL = 150  # a URL may have 8,190 bytes
_LAST_ANSWER_SECONDS = 1  # how long after its timeout a wait's answer may still be on its way


def _filtered_by(
    criteria: Callable[_Filters, object],
) -> Callable[[Callable[..., _Items]], Callable[Concatenate["Client", _Filters], _Items]]:
    """Tells type checkers that a method's `**filters` are the fields of `criteria`. The API validates them."""
    return lambda method: method


def _month_filtered_by(
    criteria: Callable[_Filters, object],
) -> Callable[[Callable[..., _Items]], Callable[Concatenate["Client", str, _Filters], _Items]]:
    """The same, for a method that takes a month first."""
    return lambda method: method


class Client(Actions):
    """Look-ups and actions, inside `async with`. Lists are async iterators that fetch pages as they go.

    Their filters are those of `fiscalstream.filters`, and one that is None is left out. `status` may be a list.

    Every call raises BadRequestError for an impossible filter, and NeedsOperatorError for a wrong token or URL.
    All but `wait` and `changes` raise TryAgainError if no worker is in reach, or none has answered after
    `patience` seconds. Those two go on asking, and say why on the `fiscalstream` logger.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        patience: float = 30,
    ) -> None:
        if not (url and token):
            settings = settings or load_settings()
            url, token = url or settings.api_url, token or settings.required_api_token()
        self._url, self._token, self._patience = str(URL(url)).rstrip("/"), token, patience

    async def __aenter__(self) -> Self:
        self._api = Api(self._url, self._token, self._patience)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._api.close()

    async def document(self, subject: str) -> Document | None:
        """None means that there is no such document, never that its worker is unavailable."""
        try:
            return await self._api.get(Document, f"documents/{subjects.canonical(subject)}", {})
        except NotFoundError:
            return None

    async def wait(self, subject: str, *, after: int = 0, timeout: float | None = 60) -> Document | None:
        """The document, once its version is above `after` or it gets a new event that changes nothing.

        None once `timeout` seconds have passed, or up to a second later if no worker answers. The subject
        need not exist yet. With a timeout of None, it waits for ever.
        """
        path = f"documents/{subjects.canonical(subject)}"
        deadline = math.inf if timeout is None else time.monotonic() + timeout

        def seconds_left() -> float:
            return max(0, deadline - time.monotonic())

        with suppress(TimeoutError):
            async with asyncio.timeout(None if timeout is None else seconds_left() + _LAST_ANSWER_SECONDS):
                while True:
                    document = await self._api.long_poll(Document, path, {"after": after}, seconds_left)
                    if document or not seconds_left():
                        return document
        return None

    def changes(
        self,
        *,
        cursor: str | None = None,
        start: Literal["earliest", "latest"] = "earliest",
        app: str | None = None,
        kind: str | None = None,
        issuer_tax_id: str | None = None,
    ) -> Changes:
        """Every change of every document, each document's in order, at least once, as `subscribe` gives them.

        Store the iterator's `cursor` with a change's effects, and pass it to resume. `start` counts only without one.
        """
        query = {"start": start, "limit": _PAGE, "app": app, "kind": kind, "issuer_tax_id": issuer_tax_id}
        return Changes(self._api, cursor, query)

    async def key(self, access_key: str, *, app: str | None = None) -> KeyStatus | None:
        """Whether goods may leave under this key, which may be given as pasted. None if no event has named it.

        Use this when you have a key. A document's `clearance` is about its current key, which may be another.
        """
        try:
            return await self._api.get(KeyStatus, f"keys/{subjects.join(access_key)}", {"app": app})
        except NotFoundError:
            return None

    async def known_keys(self, access_keys: Sequence[str], *, app: str | None = None) -> list[KnownKey]:
        """Those of the bare keys that some document has, with their files."""
        found: list[KnownKey] = []
        for start in range(0, len(access_keys), _KEYS_PER_URL):
            some = ",".join(access_keys[start : start + _KEYS_PER_URL])
            found += (await self._api.get(Page[KnownKey], "keys", {"access_keys": some, "app": app})).items
        return found

    async def xml(self, name: str) -> bytes | None:
        """The archived XML of a subject, or of an access key as pasted. None if the archive holds none."""
        return await self._file("xml", name)

    async def pdf(self, name: str) -> bytes | None:
        """Like `xml`, for the DANFE, DACTE, DACE or DANFSe."""
        return await self._file("pdf", name)

    async def history(self, subject: str) -> list[HistoryEntry]:
        """Its distinct events in the order applied. Empty for an unknown subject."""
        try:
            return [entry async for entry in self._list(HistoryEntry, f"history/{subjects.canonical(subject)}", {})]
        except NotFoundError:
            return []

    @_filtered_by(DocumentCriteria)
    def documents(self, **filters: object) -> AsyncGenerator[Document, None]:
        """Merged documents are left out. A key or a number also finds a document that has replaced it: see `key`."""
        return self._list(Document, "documents", filters)

    @_filtered_by(NoticeCriteria)
    def notices(self, **filters: object) -> AsyncGenerator[Notice, None]:
        return self._list(Notice, "notices", filters)

    @_filtered_by(DeadLetterCriteria)
    def dead_letters(self, **filters: object) -> AsyncGenerator[DeadLetter, None]:
        return self._list(DeadLetter, "dead-letters", filters)

    @_filtered_by(AttentionCriteria)
    def attention(self, **filters: object) -> AsyncGenerator[AttentionItem, None]:
        """What somebody has to act on, oldest first unless `order` is "urgent". An entry may have no document."""
        return self._list(AttentionItem, "attention", filters)

    @_filtered_by(ActionCriteria)
    def dismissals(self, **filters: object) -> AsyncGenerator[Dismissal, None]:
        """Of entries and of dead letters. Like `voids` and `expected`, it gives the newest first."""
        return self._list(Dismissal, "dismissals", filters)

    @_filtered_by(ActionCriteria)
    def voids(self, **filters: object) -> AsyncGenerator[Void, None]:
        return self._list(Void, "voids", filters)

    @_filtered_by(ActionCriteria)
    def expected(self, **filters: object) -> AsyncGenerator[Expectation, None]:
        return self._list(Expectation, "expected", filters)

    @_month_filtered_by(IssuerFilters)
    def month(self, month: str, **filters: object) -> AsyncGenerator[Book, None]:
        """The books of a YYYY-MM, one per issuer, kind, state and series."""
        return self._list(Book, f"months/{subjects.join(month)}", filters)

    async def feed(self) -> Feed:
        return await self._api.get(Feed, "feed", {})

    async def imports(self, *, app: str | None = None) -> list[ImportBatch]:
        """The batches that `fiscalstream import` has brought."""
        return (await self._api.get(Page[ImportBatch], "imports", {"app": app})).items

    async def own_issuers(self, *, app: str | None = None) -> list[str]:
        """The tax ids that are the company's own: those with results, and those that an import has named."""
        return (await self._api.get(Page[str], "issuers", {"app": app})).items

    async def _file(self, form: str, name: str) -> bytes | None:
        try:
            return await self._api.body(
                f"{form}/{from_pasted(name) or subjects.canonical(name)}", {}, f"application/{form}"
            )
        except NotFoundError:
            return None

    async def _list(self, item: type[_Model], path: str, filters: Mapping[str, object]) -> AsyncGenerator[_Model, None]:
        cursor = None
        while True:
            page = await self._api.get(Page[item], path, {**filters, "limit": _PAGE, "cursor": cursor})  # type: ignore[valid-type]
            for one in page.items:
                yield one
            if (cursor := page.next) is None:
                return
