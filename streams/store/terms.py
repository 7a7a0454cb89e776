"""The terms of the inverted index, by which lists are filtered."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter

from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.access_key import without_leading_zeros

# A term is a filter's letter and then its value in hexadecimal, so no text can be read as query syntax.
_LETTERS = {
    "app": "g", "kind": "h", "company_id": "i", "issuer_tax_id": "j", "status": "k", "clearance": "l", "month": "m",
    "series": "n", "id": "o", "number": "p", "access_key": "q", "dps_id": "r", "flag": "s",
    "event_type": "t", "document_id": "u",
}  # fmt: skip
_SHARED = ("app", "kind", "company_id", "status", "clearance", "month", "series")  # by many documents
_shared_values = itemgetter(*_SHARED)

Wanted = Mapping[str, str | Sequence[str]]  # by filter: its value, or several of which any will do


def of_document(document: State, issuer: str | None) -> str:
    found = [_shared_terms(issuer, *_shared_values(document))]
    for name in ("id", "number", "access_key", "dps_id"):
        if value := document[name]:
            found.append(_term(name, value))
    for flag in document["flags"]:
        found.append(_term("flag", flag))
    for other in document["other_keys"]:
        found += [_term(name, other[name]) for name in ("access_key", "number", "series") if other[name]]
    return " ".join(found)


def of_notice(notice: State) -> str:
    names = ("app", "event_type", "document_id", "access_key")
    return " ".join(_term(name, notice[name]) for name in names if notice[name])


def query(wanted: Wanted) -> str:
    """In FTS5's syntax."""
    choices = ((name, [value] if isinstance(value, str) else value) for name, value in wanted.items())
    return " AND ".join(f"({' OR '.join(_term(name, value) for value in values)})" for name, values in choices)


@lru_cache(maxsize=4096)
def _shared_terms(*values: str | None) -> str:
    names = ("issuer_tax_id", *_SHARED)
    return " ".join(_term(name, value) for name, value in zip(names, values, strict=True) if value)


def _term(name: str, value: str) -> str:
    if name in ("number", "series"):
        value = without_leading_zeros(value)
    return _LETTERS[name] + value.encode().hex()
