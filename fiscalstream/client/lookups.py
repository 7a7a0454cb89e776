"""The query API, typed."""

import time
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from datetime import datetime
from typing import Concatenate, ParamSpec, Self, TypeVar

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from fiscalstream import subjects
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.filters import AttentionCriteria, DeadLetterCriteria, DocumentCriteria, IssuerFilters, NoticeCriteria
from fiscalstream.models import (
    AttentionItem,
    Book,
    DeadLetter,
    Document,
    Feed,
    HistoryEntry,
    ImportBatch,
    KeyStatus,
    KnownKey,
    Notice,
    Page,
    Problem,
)
from fiscalstream.retries import retry
from fiscalstream.settings import PREFIX, Settings, load_settings
from fiscalstream.tffiscal.access_key import from_pasted

_Model = TypeVar("_Model", bound=BaseModel)
_Items = TypeVar("_Items")
_Filters = ParamSpec("_Filters")
_PAGE = 500
_KEYS_PER_URL = 150  # a URL may have 8,190 bytes
_RETRY_SECONDS = 0.5
_UNAVAILABLE = (502, 503, 504)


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


class _NotFoundError(BadRequestError):
    """The API itself answered 404."""


class Client:
    """Look-ups, inside `async with`. Lists are async iterators that fetch pages as they go.

    Their filters are those of `fiscalstream.filters`, and one that is None is left out.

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
        """None means that there is no such document, never that its worker is unavailable."""
        try:
            return await self._get(Document, f"documents/{subjects.canonical(subject)}", {})
        except _NotFoundError:
            return None

    async def key(self, access_key: str, *, app: str | None = None) -> KeyStatus | None:
        """Whether goods may leave under this key, which may be given as pasted. None if no event has named it.

        Use this when you have a key. A document's `clearance` is about its current key, which may be another.
        """
        try:
            return await self._get(KeyStatus, f"keys/{subjects.join(access_key)}", {"app": app})
        except _NotFoundError:
            return None

    async def known_keys(self, access_keys: Sequence[str], *, app: str | None = None) -> list[KnownKey]:
        """Those of the bare keys that some document has, with their files."""
        found: list[KnownKey] = []
        for start in range(0, len(access_keys), _KEYS_PER_URL):
            some = ",".join(access_keys[start : start + _KEYS_PER_URL])
            found += (await self._get(Page[KnownKey], "keys", {"access_keys": some, "app": app})).items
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
        except _NotFoundError:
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
        """The documents that somebody has to act on, oldest first."""
        return self._list(AttentionItem, "attention", filters)

    @_month_filtered_by(IssuerFilters)
    def month(self, month: str, **filters: object) -> AsyncGenerator[Book, None]:
        """The books of a YYYY-MM, one per issuer, kind, state and series."""
        return self._list(Book, f"months/{subjects.join(month)}", filters)

    async def feed(self) -> Feed:
        return await self._get(Feed, "feed", {})

    async def imports(self, *, app: str | None = None) -> list[ImportBatch]:
        """The batches that `fiscalstream import` has brought."""
        return (await self._get(Page[ImportBatch], "imports", {"app": app})).items

    async def own_issuers(self, *, app: str | None = None) -> list[str]:
        """The tax ids that are the company's own: those with results, and those that an import has named."""
        return (await self._get(Page[str], "issuers", {"app": app})).items

    async def _file(self, form: str, name: str) -> bytes | None:
        try:
            return await self._body(
                f"{form}/{from_pasted(name) or subjects.canonical(name)}", {}, f"application/{form}"
            )
        except _NotFoundError:
            return None

    async def _list(self, item: type[_Model], path: str, filters: Mapping[str, object]) -> AsyncGenerator[_Model, None]:
        cursor = None
        while True:
            page = await self._get(Page[item], path, {**filters, "limit": _PAGE, "cursor": cursor})  # type: ignore[valid-type]
            for one in page.items:
                yield one
            if (cursor := page.next) is None:
                return

    async def _get(self, model: type[_Model], path: str, query: Mapping[str, object]) -> _Model:
        try:
            return model.model_validate_json(await self._body(path, query, "application/json"))
        except ValidationError:
            raise self._not_a_worker(200) from None

    async def _body(self, path: str, query: Mapping[str, object], content_type: str) -> bytes:
        given = {k: v.isoformat() if isinstance(v, datetime) else str(v) for k, v in query.items() if v is not None}
        # Without `encoded`, yarl would decode a subject's escapes and resolve an id of "..".
        answer, body = await self._answer(URL(f"{self._url}/v1/{path}", encoded=True).with_query(given))
        if answer.status == 401:
            raise NeedsOperatorError(f"{self._url} refused the token: set {PREFIX}API_TOKEN to the workers' own")
        if answer.status == 200 and answer.content_type == content_type:
            return body
        try:
            detail = Problem.model_validate_json(body).detail
        except ValidationError:
            raise self._not_a_worker(answer.status) from None
        raise {400: BadRequestError, 404: _NotFoundError}.get(answer.status, NeedsOperatorError)(detail)

    def _not_a_worker(self, status: int) -> NeedsOperatorError:
        return NeedsOperatorError(f"{self._url} answered {status}, and not as a worker would: check {PREFIX}API_URL")

    async def _answer(self, url: URL) -> tuple[aiohttp.ClientResponse, bytes]:
        deadline, why = time.monotonic() + self._patience, "it is silent"

        async def attempt() -> tuple[aiohttp.ClientResponse, bytes]:
            nonlocal why
            timeout = aiohttp.ClientTimeout(max(deadline - time.monotonic(), 1))
            try:
                async with self._http.get(url, timeout=timeout, allow_redirects=False) as answer:
                    if answer.status not in _UNAVAILABLE:
                        return answer, await answer.read()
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
            raise TimeoutError

        try:
            return await retry(attempt, on=TimeoutError, every=_RETRY_SECONDS, within=self._patience)
        except TimeoutError:
            raise TryAgainError(f"{self._url} had no answer within {self._patience:g} s ({why}): try again") from None
