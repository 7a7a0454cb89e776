"""Reading a body and its values. A bad optional value reads as None and never raises."""

import json
import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any

import orjson

from fiscalstream import limits

Json = dict[str, Any]

_CODED = re.compile(r"\s*([0-9]{3,4}|[A-Za-z][0-9]+)\s*(?:[-\u2013:]\s*(.*))?", re.DOTALL)
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


class Why(StrEnum):
    """Why a delivery became a dead letter. The codes are public and stable."""

    NOT_JSON = "not_json"
    NOT_AN_OBJECT = "not_an_object"
    TOO_DEEP = "too_deep"
    UNSUPPORTED_VERSION = "unsupported_version"
    UNKNOWN_KIND = "unknown_kind"
    UNKNOWN_STATUS = "unknown_status"
    UNKNOWN_VERDICT = "unknown_verdict"
    MISSING_APP = "missing_app"
    MISSING_COMPANY = "missing_company"
    MISSING_ID = "missing_id"
    MISSING_KEY = "missing_key"
    ID_TOO_LONG = "id_too_long"
    CONFLICTING_EVENT = "conflicting_event"
    TOO_MANY_EVENTS = "too_many_events"
    TOO_MANY_KEYS = "too_many_keys"
    TOO_LARGE = "too_large"
    INTERNAL_ERROR = "internal_error"


class UnreadableError(Exception):
    """The delivery is authentic but cannot be used: keep it as a dead letter and go on."""

    def __init__(self, why: Why) -> None:
        super().__init__(why)
        self.why = why


class _Number(str):
    """A JSON number, as it was written."""


def parse(body: bytes) -> Json:
    """The body's object. Numbers may be rounded: `parse_exactly` is for a body where that matters."""
    try:
        parsed = orjson.loads(body)
    except orjson.JSONDecodeError:
        return parse_exactly(body)  # orjson refuses lone surrogates and 1e999, which are valid JSON
    return _checked(parsed, body)


def parse_exactly(body: bytes) -> Json:
    """The body's object with each number kept as its text, so that a 44-digit key survives."""
    try:
        parsed = json.loads(body.decode("utf-8-sig"), parse_int=_Number, parse_float=_Number, parse_constant=int)
    except RecursionError:
        raise UnreadableError(Why.TOO_DEEP) from None
    except ValueError:  # from `int` too, for NaN and Infinity
        raise UnreadableError(Why.NOT_JSON) from None
    whole: Json = _mapped(_checked(parsed, body), _without_lone_surrogates)
    return whole


def _checked(parsed: object, body: bytes) -> Json:
    if type(parsed) is not dict:
        raise UnreadableError(Why.NOT_AN_OBJECT)
    # Results are flat objects. Seeing that is quicker than measuring the depth.
    is_flat = body.find(b"{", 1) < 0 and b"[" not in body
    if not is_flat and body.count(b"{") + body.count(b"[") > limits.NESTING:
        level: list[Any] = [parsed]
        for _ in range(limits.NESTING):
            children = (child for node in level for child in (node.values() if type(node) is dict else node))
            level = [child for child in children if type(child) in (dict, list)]
        if level:
            raise UnreadableError(Why.TOO_DEEP)
    return parsed


def as_sent(value: object) -> bytes:
    """A value from `parse_exactly` as JSON again, with its numbers as they were written."""
    return orjson.dumps(_mapped(value, lambda text: orjson.Fragment(text.encode()) if type(text) is _Number else text))


def _without_lone_surrogates(text: str) -> str:
    """Replaces lone surrogates, which UTF-8 cannot encode. A sender leaves one when it cuts an emoji in half."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def _mapped(value: object, change: Callable[[str], object]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict):
        return {change(name): _mapped(item, change) for name, item in value.items()}
    return value


class RoundedError(Exception):
    """A value that is needed as text was parsed as a float: read the body again, exactly."""


def text(value: object, longest: int = limits.ID_CHARS) -> str | None:
    """A string or number as text. None if empty, of another type or longer than `longest`."""
    if type(value) is str:
        return value if 0 < len(value) <= longest else None
    if value is None:
        return None
    if type(value) is float:
        raise RoundedError
    return text(str(value), longest) if type(value) in (int, _Number) else None


def prose(value: object) -> str | None:
    """Free text, cut to the limit rather than dropped."""
    whole = text(value, limits.BODY_BYTES)
    return whole and (whole.strip()[: limits.TEXT_CHARS] or None)


def identifier(value: object) -> str | None:
    """Text that names something, and so cannot be dropped for its length."""
    whole = (value or None) if type(value) is str else text(value, limits.BODY_BYTES)
    if whole and len(whole) > limits.ID_CHARS:
        raise UnreadableError(Why.ID_TOO_LONG)
    return whole


def reason(value: object) -> Json | None:
    """`778 - Rejeicao: NCM inexistente` as its code and message. Either may be missing."""
    whole = prose(value)
    if whole is None:
        return None
    coded = _CODED.fullmatch(whole)
    return {"code": coded[1], "message": coded[2] or None} if coded else {"code": None, "message": whole}
