"""The sign-in cookie. It names a session and its token's hash, and is signed with API_TOKEN, which all workers have."""

import hmac
import secrets
import time
from typing import NamedTuple

from aiohttp import web

from streams.web.access.caller import API_TOKEN, Caller
from streams.web.api.context import WORKER
from streams.web.console.addresses import ROOT

COOKIE = "fiscalstream_session"
SECONDS = 12 * 3600


class Session(NamedTuple):
    expires: int
    id: str
    sha256: str  # as `Caller` has it


def signed(api_token: str, session: Session) -> str:
    text = ".".join(map(str, session))
    return f"{text}.{hmac.new(api_token.encode(), f'console session {text}'.encode(), 'sha256').hexdigest()}"


def in_cookie(request: web.Request) -> Session | None:
    """None unless a worker signed it and it has not expired."""
    given = request.cookies.get(COOKIE, "")
    match given.split("."):
        case [expires, session_id, sha256, _] if given.isascii() and expires.isdigit() and len(expires) < 20:
            session = Session(int(expires), session_id, sha256)
            if hmac.compare_digest(given, signed(_key(request), session)) and session.expires > time.time():
                return session
    return None


async def caller_of(request: web.Request) -> Caller | None:
    """Whoever is signed in. It asks Kafka, so a sign-out on another worker holds at once. Raises TryAgainError."""
    session = in_cookie(request)
    if session is None:
        return None
    tokens = request.config_dict[WORKER].tokens
    await tokens.catch_up()
    owner = await tokens.caller(session.sha256) if session.sha256 else API_TOKEN
    caller = owner._replace(session=session.id) if owner else None
    return caller if caller and tokens.honours(caller) else None


def begin(request: web.Request, response: web.Response, caller: Caller) -> None:
    value = signed(_key(request), Session(int(time.time()) + SECONDS, secrets.token_hex(16), caller.sha256))
    # Lax, so that a link to a document opens from a chat or a ticket. No GET reveals or changes data for another site.
    response.set_cookie(
        COOKIE, value, max_age=SECONDS, path=ROOT, httponly=True, samesite="Lax", secure=_is_https(request)
    )


def remove_cookie(response: web.Response) -> None:
    response.del_cookie(COOKIE, path=ROOT)


def _key(request: web.Request) -> str:
    return request.config_dict[WORKER].settings.required_api_token()


def _is_https(request: web.Request) -> bool:
    """Forwarding headers are trusted: a forged one only makes the sender's own cookie stricter."""
    schemes = [hop.get("proto", "") for hop in request.forwarded]
    schemes += request.headers.get("X-Forwarded-Proto", "").split(",")
    return request.secure or "https" in (scheme.strip().lower() for scheme in schemes)
