"""The query API, typed."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from datetime import datetime
from typing import Self, TypedDict, TypeVar, Unpack

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from fiscalstream import subjects
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.models import (
    AttentionItem,
    Book,
    DeadLetter,
    Document,
    Feed,
    HistoryEntry,
    KeyStatus,
    Notice,
    Page,
    Problem,
)
from fiscalstream.settings import PREFIX, Settings, load_settings

_Model = TypeVar("_Model", bound=BaseModel)
_PAGE = 500
_RETRY_SECONDS = 0.5
_AWAY = (502, 503, 504)


class DocumentFilters(TypedDict, total=False):
    app: str | None
    kind: str | None
    company_id: str | None
    issuer_tax_id: str | None
    id: str | None
    access_key: str | None
    dps_id: str | None
    status: str | None
    clearance: str | None
    flag: str | None
    month: str | None
    series: str | None
    number: str | None
    updated_since: datetime | str | None


class _UnknownError(BadRequestError):
    """The API itself answered 404."""


class Client:
    """Look-ups, inside `async with`. Lists are async iterators that fetch pages as they go; None is no filter.

    Every call raises TryAgainError if no worker is in reach, or none has answered after `patience`
    seconds; BadRequestError for an impossible filter; NeedsOperatorError for a wrong token or URL.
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
        self._http = aiohttp.ClientSession(headers={"Authorization": f"Bearer {self._token}"})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def document(self, subject: str) -> Document | None:
        """None only where the subject's owner says that there is no such document."""
        try:
            return await self._get(Document, f"documents/{subjects.canonical(subject)}", {})
        except _UnknownError:
            return None

    async def key(self, access_key: str, *, app: str | None = None) -> KeyStatus | None:
        """Whether goods may leave under this very key, as pasted. None if no event has named it.

        Ask this when you hold a key: a document's own clearance is that of the key that it shows now.
        """
        try:
            return await self._get(KeyStatus, f"keys/{subjects.join(access_key)}", {"app": app})
        except _UnknownError:
            return None

    async def history(self, subject: str) -> list[HistoryEntry]:
        """Its distinct events in the order applied. Empty for an unknown subject."""
        try:
            return [entry async for entry in self._list(HistoryEntry, f"history/{subjects.canonical(subject)}", {})]
        except _UnknownError:
            return []

    def documents(self, **filters: Unpack[DocumentFilters]) -> AsyncGenerator[Document, None]:
        """All but the merged. A time without a zone is UTC. A key or a number finds replaced keys too: see `key`."""
        return self._list(Document, "documents", filters)

    def notices(
        self,
        *,
        app: str | None = None,
        event_type: str | None = None,
        document_id: str | None = None,
        access_key: str | None = None,
    ) -> AsyncGenerator[Notice, None]:
        filters = {"app": app, "event_type": event_type, "document_id": document_id, "access_key": access_key}
        return self._list(Notice, "notices", filters)

    def dead_letters(self, *, app: str | None = None, id: str | None = None) -> AsyncGenerator[DeadLetter, None]:
        return self._list(DeadLetter, "dead-letters", {"app": app, "id": id})

    def attention(
        self, *, app: str | None = None, issuer_tax_id: str | None = None, why: str | None = None
    ) -> AsyncGenerator[AttentionItem, None]:
        """The documents that somebody has to act on, oldest first."""
        return self._list(AttentionItem, "attention", {"app": app, "issuer_tax_id": issuer_tax_id, "why": why})

    def month(
        self, month: str, *, app: str | None = None, issuer_tax_id: str | None = None
    ) -> AsyncGenerator[Book, None]:
        """The books of a YYYY-MM, one per issuer, kind, state and series."""
        return self._list(Book, f"months/{subjects.join(month)}", {"app": app, "issuer_tax_id": issuer_tax_id})

    async def feed(self) -> Feed:
        return await self._get(Feed, "feed", {})

    async def _list(self, item: type[_Model], path: str, filters: Mapping[str, object]) -> AsyncGenerator[_Model, None]:
        cursor = None
        while True:
            page = await self._get(Page[item], path, {**filters, "limit": _PAGE, "cursor": cursor})  # type: ignore[valid-type]
            for one in page.items:
                yield one
            if (cursor := page.next) is None:
                return

    async def _get(self, model: type[_Model], path: str, query: Mapping[str, object]) -> _Model:
        given = {k: v.isoformat() if isinstance(v, datetime) else str(v) for k, v in query.items() if v is not None}
        # Left to itself, the URL would decode a subject's escapes and resolve an id of "..".
        status, body = await self._answer(URL(f"{self._url}/v1/{path}", encoded=True).with_query(given))
        if status == 401:
            raise NeedsOperatorError(f"{self._url} refused the token: set {PREFIX}API_TOKEN to the workers' own")
        try:
            if status == 200:
                return model.model_validate_json(body)
            detail = Problem.model_validate_json(body).detail
        except ValidationError:
            raise NeedsOperatorError(
                f"{self._url} answered {status}, and not as a worker would: check {PREFIX}API_URL"
            ) from None
        raise {400: BadRequestError, 404: _UnknownError}.get(status, NeedsOperatorError)(detail)

    async def _answer(self, url: URL) -> tuple[int, bytes]:
        deadline, why = time.monotonic() + self._patience, "it is silent"
        while True:
            timeout = aiohttp.ClientTimeout(max(deadline - time.monotonic(), 1))
            try:
                async with self._http.get(url, timeout=timeout, allow_redirects=False) as answer:
                    if answer.status not in _AWAY:
                        return answer.status, await answer.read()
                    why = f"it answers {answer.status}"
                    if answer.content_type == "application/problem+json":
                        why = (await answer.json()).get("detail", why)
            except (aiohttp.ClientSSLError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
                raise NeedsOperatorError(
                    f"{self._url} is no HTTP address, or its certificate cannot be trusted: check {PREFIX}API_URL"
                ) from None
            except aiohttp.ClientConnectorError:
                raise TryAgainError(f"no worker answers at {self._url}: start one, or check {PREFIX}API_URL") from None
            except aiohttp.ClientError:
                why = "it hangs up"
            except TimeoutError:
                pass
            if time.monotonic() + _RETRY_SECONDS > deadline:
                raise TryAgainError(f"{self._url} had no answer within {self._patience:g} s ({why}): try again")
            await asyncio.sleep(_RETRY_SECONDS)
