"""Requests to the query API: how long each is repeated, and which error an answer stands for."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from fiscalstream import limits
from fiscalstream.errors import BadRequestError, FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.models import Problem
from fiscalstream.retries import retry
from fiscalstream.settings import PREFIX

_Model = TypeVar("_Model", bound=BaseModel)
_Query = Mapping[str, object]
_Answer = tuple[aiohttp.ClientResponse, bytes]
_JSON = "application/json"
_REFUSED = (400, 409, 413, 422)
_UNAVAILABLE = (502, 503, 504)
_RETRY_SECONDS = 0.5
_OVERDUE_SECONDS = 10  # a long poll that is this late has lost its connection
_log = logging.getLogger("fiscalstream")  # the application decides where this goes


class NotFoundError(BadRequestError):
    """The API itself answered 404."""


class _NoAnswerError(Exception):
    """The message says why."""

    def __init__(self, why: str, retry_after: float = _RETRY_SECONDS) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class _UnreachableError(_NoAnswerError):
    pass


class _SilentError(_NoAnswerError):
    pass


class Api:
    """Make it inside a running loop, and close it."""

    def __init__(self, url: str, token: str, patience: float) -> None:
        self._url, self._patience = url, patience
        headers = {"Authorization": f"Bearer {token}"}
        self._lookups = aiohttp.ClientSession(headers=headers)
        # In one pool, of aiohttp's 100 connections, long polls would hold up look-ups and each other.
        self._long_polls = aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=0))

    async def close(self) -> None:
        await self._lookups.close()
        await self._long_polls.close()

    async def get(self, model: type[_Model], path: str, query: _Query) -> _Model:
        return self._parsed(model, await self.body(path, query, _JSON))

    async def body(self, path: str, query: _Query, content_type: str) -> bytes:
        return self._checked(*await self._patiently(path, query), content_type)

    async def post(self, model: type[_Model], path: str, body: bytes, idempotency_key: str) -> _Model:
        headers = {"Content-Type": _JSON, "Idempotency-Key": idempotency_key}
        answer = await self._patiently(path, {}, method="POST", data=body, headers=headers)
        return self._parsed(model, self._checked(*answer, _JSON, success=201))

    async def delete(self, path: str) -> None:
        answer, body = await self._patiently(path, {}, method="DELETE")
        if answer.status != 204:
            raise self._error_of(answer.status, body)

    async def _patiently(self, path: str, query: _Query, **request: Any) -> _Answer:
        """Raises TryAgainError at once if nothing listens, and otherwise when patience runs out."""
        deadline = time.monotonic() + self._patience

        async def attempt() -> _Answer:
            return await self._ask(self._lookups, path, query, max(deadline - time.monotonic(), 1), **request)

        try:
            return await retry(
                attempt, on=_NoAnswerError, unless=_UnreachableError, every=_RETRY_SECONDS, within=self._patience
            )
        except _UnreachableError:
            raise TryAgainError(f"no worker answers at {self._url}: start one, or check {PREFIX}API_URL") from None
        except _NoAnswerError as why:
            raise TryAgainError(f"{self._url} had no answer within {self._patience:g} s ({why}): try again") from None

    async def long_poll(
        self, model: type[_Model], path: str, query: _Query, seconds_left: Callable[[], float]
    ) -> _Model | None:
        """Asks until a worker answers, through an outage of any length. None stands for a 204."""
        last_warning, overdue = "", _OVERDUE_SECONDS
        while True:
            wait = min(seconds_left(), limits.WAIT_SECONDS)
            try:
                answer, body = await self._ask(self._long_polls, path, {**query, "wait": f"{wait:.3f}"}, wait + overdue)
            except _NoAnswerError as why:
                if str(why) != last_warning:
                    last_warning = str(why)
                    _log.warning("Waiting for %s: %s", self._url, last_warning)
                if isinstance(why, _SilentError):
                    overdue *= 2  # or a worker that needs longer to filter a backlog would never get to its end
                await asyncio.sleep(why.retry_after)
            else:
                return None if answer.status == 204 else self._parsed(model, self._checked(answer, body, _JSON))

    async def _ask(
        self, http: aiohttp.ClientSession, path: str, query: _Query, timeout: float, method: str = "GET", **request: Any
    ) -> _Answer:
        given = {name: _as_text(value) for name, value in query.items() if value is not None}
        # Without `encoded`, yarl would decode a subject's escapes and resolve an id of "..".
        url = URL(f"{self._url}/v1/{path}", encoded=True).with_query(given)
        try:
            async with http.request(
                method, url, timeout=aiohttp.ClientTimeout(timeout), allow_redirects=False, **request
            ) as answer:
                body = await answer.read()
        except (aiohttp.ClientSSLError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise NeedsOperatorError(
                f"{self._url} is no HTTP address, or its certificate cannot be trusted: check {PREFIX}API_URL"
            ) from None
        except aiohttp.ClientConnectorError:
            raise _UnreachableError("no worker answers there") from None
        except aiohttp.ClientError:
            raise _NoAnswerError("it hangs up") from None
        except TimeoutError:
            raise _SilentError("it is silent") from None
        if answer.status in _UNAVAILABLE:
            why, pause = _detail_of(body) or f"it answers {answer.status}", answer.headers.get("Retry-After", "")
            raise _NoAnswerError(why, max(int(pause) if pause.isdecimal() else 0, _RETRY_SECONDS))
        return answer, body

    def _checked(self, answer: aiohttp.ClientResponse, body: bytes, content_type: str, success: int = 200) -> bytes:
        if answer.status == success and answer.content_type == content_type:
            return body
        raise self._error_of(answer.status, body)

    def _error_of(self, status: int, body: bytes) -> FiscalstreamError:
        if status == 401:
            return NeedsOperatorError(
                f"{self._url} refused the token, which is wrong, expired or revoked: check {PREFIX}API_TOKEN"
            )
        if (detail := _detail_of(body)) is None:
            return self._not_a_worker(status)
        if status == 404:
            return NotFoundError(detail)
        return BadRequestError(detail) if status in _REFUSED else NeedsOperatorError(detail)

    def _parsed(self, model: type[_Model], body: bytes) -> _Model:
        try:
            return model.model_validate_json(body)
        except ValidationError:
            raise self._not_a_worker(200) from None

    def _not_a_worker(self, status: int) -> NeedsOperatorError:
        return NeedsOperatorError(f"{self._url} answered {status}, and not as a worker would: check {PREFIX}API_URL")


def _as_text(value: object) -> str:
    if isinstance(value, list | tuple | set | frozenset):
        return ",".join(map(str, value))
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _detail_of(body: bytes) -> str | None:
    try:
        return Problem.model_validate_json(body).detail
    except ValidationError:
        return None
