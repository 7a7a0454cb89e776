"""A page as a script, by which `static/live.js` keeps an open one current.

The content security policy lets a page load the console's scripts, and open no connection of its own. Another site
cannot load one: the cookie is `SameSite=Lax`, and the answer has `Cross-Origin-Resource-Policy: same-origin`.
"""

import json

from aiohttp import web
from aiohttp.typedefs import Handler


def is_refresh(request: web.Request) -> bool:
    return request.method == "GET" and request.query.get("as") == "script"


@web.middleware
async def as_script(request: web.Request, handler: Handler) -> web.StreamResponse:
    """An error stays as it is, and so fails to load. The only redirect of a refresh is to the sign-in."""
    response = await handler(request)
    if not (is_refresh(request) and isinstance(response, web.Response)):
        return response
    if response.status == 303:
        return _call(None)
    return _call(response.text) if (response.status, response.content_type) == (200, "text/html") else response


def _call(page: str | None) -> web.Response:
    return web.Response(text=f"refreshed({json.dumps(page)})", content_type="text/javascript")
