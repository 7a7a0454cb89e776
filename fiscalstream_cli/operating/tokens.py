"""The calls of `fiscalstream tokens`. None is repeated, since a second `create` would only find its name in use."""

from typing import Any, TypeVar

import aiohttp
from pydantic import BaseModel, ValidationError
from yarl import URL

from fiscalstream import subjects
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.models import NewToken, Page, Problem, Token
from fiscalstream.settings import PREFIX, Settings
from fiscalstream_cli.output import plain

_Model = TypeVar("_Model", bound=BaseModel)
_TIMEOUT = aiohttp.ClientTimeout(total=30)


async def create(settings: Settings, wanted: dict[str, Any]) -> NewToken:
    return _parsed(NewToken, await _call(settings, "POST", "tokens", 201, wanted))


async def listed(settings: Settings) -> list[Token]:
    return _parsed(Page[Token], await _call(settings, "GET", "tokens", 200)).items


async def revoke(settings: Settings, name: str) -> None:
    await _call(settings, "DELETE", subjects.join("tokens", name), 204)


async def _call(settings: Settings, method: str, path: str, success: int, body: object = None) -> bytes:
    base = str(URL(settings.api_url)).rstrip("/")
    url, headers = URL(f"{base}/v1/{path}", encoded=True), {"Authorization": f"Bearer {settings.required_api_token()}"}
    try:
        async with aiohttp.request(
            method, url, json=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
        ) as answer:
            said = await answer.read()
    except (aiohttp.ClientError, TimeoutError):
        raise TryAgainError(f"no worker answers at {base}: start one, or check {PREFIX}API_URL") from None
    if answer.status == success:
        return said
    if answer.status == 401:
        raise NeedsOperatorError(f"{base} refused the token: set {PREFIX}API_TOKEN to an admin's")
    raise (BadRequestError if answer.status < 500 else TryAgainError)(plain(_parsed(Problem, said).detail))


def _parsed(model: type[_Model], said: bytes) -> _Model:
    try:
        return model.model_validate_json(said)
    except ValidationError:
        raise NeedsOperatorError(f"the answer is not a worker's: check {PREFIX}API_URL") from None
