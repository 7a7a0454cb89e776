"""The sign-in cookie: an expiry time signed with the API token, so that any worker can check it."""

import hmac
import time

from aiohttp import web

from streams.web.api.context import WORKER
from streams.web.console.addresses import ROOT

COOKIE = "fiscalstream_session"
SECONDS = 12 * 3600


def signed(api_token: str, expires: str) -> str:
    return f"{expires}.{hmac.new(api_token.encode(), f'console until {expires}'.encode(), 'sha256').hexdigest()}"


def is_open(request: web.Request) -> bool:
    given = request.cookies.get(COOKIE, "")
    expires = given.partition(".")[0]
    return given.isascii() and hmac.compare_digest(given, signed(_key(request), expires)) and int(expires) > time.time()


def begin(request: web.Request, response: web.Response) -> None:
    value = signed(_key(request), str(int(time.time()) + SECONDS))
    # Lax, so that a link to a document opens from a chat or a ticket. No GET reveals or changes data for another site.
    response.set_cookie(
        COOKIE, value, max_age=SECONDS, path=ROOT, httponly=True, samesite="Lax", secure=_is_https(request)
    )


def end(response: web.Response) -> None:
    response.del_cookie(COOKIE, path=ROOT)


def _key(request: web.Request) -> str:
    return request.config_dict[WORKER].settings.required_api_token()


def _is_https(request: web.Request) -> bool:
    """Forwarding headers are trusted: a forged one only makes the sender's own cookie stricter."""
    schemes = [hop.get("proto", "") for hop in request.forwarded]
    schemes += request.headers.get("X-Forwarded-Proto", "").split(",")
    return request.secure or "https" in (scheme.strip().lower() for scheme in schemes)
