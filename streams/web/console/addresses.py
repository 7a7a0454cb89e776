"""The console's own addresses, and reading what a request asks for."""

import re
from typing import TypeVar
from urllib.parse import urlencode

from aiohttp import web

from fiscalstream.filters import Filters

ROOT = "/console/"
PAGE_SIZE = 50

_F = TypeVar("_F", bound=Filters)
_is_ours = re.compile(re.escape(ROOT) + r"[a-z.-]*(\?[!-~]*)?").fullmatch


def url(page: str = "", /, **query: object) -> str:
    """Leaves out empty values. Names go in the query, since a browser would resolve an id of `..` in a path."""
    given = urlencode({name: value for name, value in query.items() if value}, safe="/", errors="replace")
    return ROOT + page + (f"?{given}" if given else "")


def redirect(target: str) -> web.Response:
    """To `target` if it is a page of the console, and otherwise to the overview."""
    return web.Response(status=303, headers={"Location": target if _is_ours(target) else ROOT})


def asked(request: web.Request, model: type[_F], **fixed: str) -> _F:
    """The filters of a form, which sends its blank fields too. Raises BadRequestError."""
    given = {name: request.query.get(name, "").strip() for name in model.model_fields}
    if "limit" in given:
        given["limit"] = str(PAGE_SIZE)
    return model.of((name, value) for name, value in (given | fixed).items() if value)
