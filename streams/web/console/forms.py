"""What makes a form that acts safe: it came from this session's own page, and sending it twice acts once."""

import hashlib
import hmac
import secrets
from urllib.parse import parse_qsl, urlencode

from aiohttp import web
from aiohttp.typedefs import Handler
from multidict import MultiDict

from streams.web.access.caller import CALLER
from streams.web.api.context import WORKER


class ForeignFormError(Exception):
    """Another site sent it, or a page of an earlier session."""


class ReaderOnlyError(Exception):
    """Its sender is no operator."""


@web.middleware
async def from_this_site(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Guards signing in and out too. A browser sends this header only over HTTPS or to its own machine."""
    if request.method == "POST" and request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site"):
        raise ForeignFormError
    return await handler(request)


def hidden_fields(request: web.Request) -> dict[str, str]:
    return {"proof": _proof(request), "once": secrets.token_hex(16)}


async def body_of(request: web.Request) -> MultiDict[str]:
    return MultiDict(parse_qsl((await request.read()).decode(errors="replace")))


async def submitted(request: web.Request) -> MultiDict[str]:
    """The fields of an operator's form. Raises ForeignFormError or ReaderOnlyError."""
    form = await body_of(request)
    if not hmac.compare_digest(form.get("proof", "").encode(), _proof(request).encode()):
        raise ForeignFormError
    if not request[CALLER].has_role("operator"):
        raise ReaderOnlyError
    return form


def idempotency_key(form: MultiDict[str]) -> str:
    """The idempotency key: the same if a form is sent again unchanged. Each page that is shown has a new `once`."""
    return hashlib.sha256(urlencode(form).encode()).hexdigest()


def _proof(request: web.Request) -> str:
    key = request.config_dict[WORKER].settings.required_api_token()
    return hmac.new(key.encode(), f"console form {request[CALLER].session}".encode(), "sha256").hexdigest()
