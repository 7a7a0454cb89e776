"""The console's own addresses."""

import re
from collections.abc import Mapping
from urllib.parse import urlencode

from aiohttp import web

ROOT = "/console/"
PAGE_SIZE = 50
_PAGES_BACK = 20  # that an address remembers
_FIRST = "1"  # stands for the first page, which has no cursor

_is_ours = re.compile(re.escape(ROOT) + r"[a-z.-]*(\?[!-~]*)?").fullmatch


def url(page: str = "", /, **query: object) -> str:
    """Leaves out empty values. Names go in the query, since a browser would resolve an id of `..` in a path."""
    given = urlencode({name: value for name, value in query.items() if value}, safe="/", errors="replace")
    return ROOT + page + (f"?{given}" if given else "")


def ours(target: str) -> str:
    """`target` if it is a page of the console, and otherwise the overview."""
    return target if _is_ours(target) else ROOT


def redirect(target: str) -> web.Response:
    return web.Response(status=303, headers={"Location": ours(target)})


def with_done(target: str, done: str) -> str:
    """The page then says what has been done."""
    return f"{ours(target)}{'&' if '?' in ours(target) else '?'}done={done}"


def from_the_start(page: str, query: Mapping[str, str], /, **changes: object) -> str:
    """The first page of a list, with some of its filters changed."""
    return url(page, **{**query, "cursor": None, "back": None, **changes})


def neighbours(page: str, query: Mapping[str, str], following: str | None) -> dict[str, str]:
    """The addresses of a list's `first`, `previous` and `next` pages, where they exist.

    A cursor only goes forward, so the parameter `back` holds the cursors of the pages before.
    """
    cursor, found = query.get("cursor"), {}
    trail = query["back"].split(".") if cursor and query.get("back") else []
    if cursor and trail != [_FIRST]:
        found["first"] = from_the_start(page, query)
    if trail:
        before = None if trail[-1] == _FIRST else trail[-1]
        found["previous"] = from_the_start(page, query, cursor=before, back=".".join(trail[:-1]))
    if following:
        back = ".".join([*trail, cursor or _FIRST][-_PAGES_BACK:])
        found["next"] = from_the_start(page, query, cursor=following, back=back)
    return found
