"""Values by path. A path such as `ide/nNF` matches local names, and `a|b` is the first of two that has a value."""

import re
from datetime import UTC, datetime
from functools import cache

from fiscalstream.times import SAO_PAULO
from fiscalstream.xmlfiles.parser import Element

_is_amount = re.compile(r"([0-9]{1,15})(?:\.([0-9]{1,2})0*)?").fullmatch
_is_digits = re.compile(r"[0-9]{1,20}").fullmatch
_is_tax_id = re.compile(r"[0-9A-Z]{12}[0-9]{2}|[0-9]{11}").fullmatch


@cache
def _in_any_namespace(paths: str) -> list[list[str]]:
    return [["{*}" + step for step in path.split("/")] for path in paths.split("|") if path]


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def text(element: Element, paths: str) -> str | None:
    for path in _in_any_namespace(paths):
        found = _first(element, path)
        if found is not None and (value := (found.text or "").strip()):
            return value
    return None


def _first(element: Element, path: list[str], depth: int = 0) -> Element | None:
    """As lxml's `find`, but quicker on such short paths."""
    for child in element.iterchildren(path[depth]):
        found = child if depth + 1 == len(path) else _first(child, path, depth + 1)
        if found is not None:
            return found
    return None


def digits(element: Element, paths: str) -> str | None:
    found = _is_digits(text(element, paths) or "")
    return found[0] if found else None


def integer(element: Element, paths: str) -> int | None:
    found = digits(element, paths)
    return int(found) if found else None


def amount(element: Element, paths: str) -> str | None:
    found = _is_amount(text(element, paths) or "")
    return f"{int(found[1])}.{found[2] or '':0<2}" if found else None


def tax_id(element: Element, paths: str) -> str | None:
    found = _is_tax_id(text(element, paths) or "")
    return found[0].zfill(14) if found else None


def moment(element: Element, paths: str) -> datetime | None:
    """Older layouts write a date alone, or a time with no offset. Those are taken to be in Brasília time."""
    try:
        written = datetime.fromisoformat(text(element, paths) or "")
    except ValueError:
        return None
    if not 2000 <= written.year < 2100:
        return None
    return written.replace(tzinfo=written.tzinfo or SAO_PAULO).astimezone(UTC)
