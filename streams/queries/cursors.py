"""A position in a list, as the opaque text that a caller hands back."""

from base64 import urlsafe_b64decode, urlsafe_b64encode

import orjson

from fiscalstream.errors import BadRequestError
from streams.queries.views.base import Position


def write(view: str, position: Position) -> str:
    return urlsafe_b64encode(orjson.dumps([view, *position])).decode().rstrip("=")


def read(view: str, cursor: str | None, *types: type) -> Position | None:
    """Raises BadRequestError unless the cursor belongs to this view, with values of these types."""
    if cursor is None:
        return None
    try:
        name, *position = orjson.loads(urlsafe_b64decode(cursor + "=="))
    except (ValueError, TypeError):
        name, position = None, []
    fits = all(type(value) is not int or abs(value) < 2**63 for value in position)
    if name != view or tuple(map(type, position)) != types or not fits:
        raise BadRequestError("cursor is not the `next` of this list: start again without one")
    return list(position)
