"""The terms of the inverted index, by which lists are filtered."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from operator import itemgetter

from fiscalstream.filters import DocumentCriteria, Filters, Indexed, NoticeCriteria
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.access_key import without_leading_zeros
from fiscalstream.times import day_in_sao_paulo


def _letters(criteria: type[Filters]) -> dict[str, str]:
    marks = ((name, mark) for name, field in criteria.model_fields.items() for mark in field.metadata)
    return {name: mark.letter for name, mark in marks if isinstance(mark, Indexed)}


# A term is a filter's letter and then its value in hexadecimal, so no text can be read as query syntax.
_OF_DOCUMENTS, _OF_NOTICES = _letters(DocumentCriteria), _letters(NoticeCriteria)
_LETTERS = _OF_DOCUMENTS | _OF_NOTICES | {"id_any_case": _OF_DOCUMENTS["id"]}
_SHARED = ("app", "kind", "company_id", "status", "clearance", "month", "series")  # cached, as many have the same
# A day of issue is this letter and YYYYMMDD, so that a range of days is a few prefixes.
_DAY_LETTER, _DAYS = "v", {"issued_from": "0000-00-00", "issued_to": "9999-99-99"}
# The view compares an id's case.
_AS_COMPARED: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("number", "series"), without_leading_zeros),
    **dict.fromkeys(("id", "id_any_case"), str.upper),
}
_OWN = [
    (name, letter, _AS_COMPARED.get(name, str))
    for name, letter in _OF_DOCUMENTS.items()
    if name not in (*_SHARED, "issuer_tax_id", "flag")
]
_shared_values = itemgetter(*_SHARED)

Wanted = Mapping[str, str | Sequence[str]]  # by filter: its value, or several values of which one must match


def of_document(document: State, issuer: str | None) -> str:
    found = [_shared_terms(issuer, *_shared_values(document))]
    for name, letter, as_compared in _OWN:
        if value := document[name]:  # `_term`, inlined for speed
            found.append(letter + as_compared(value).encode().hex())
    if issued_at := document["issued_at"]:
        found.append(_day_term(issued_at[:13]))
    for flag in document["flags"]:
        found.append(_term("flag", flag))
    for other in document["other_keys"]:
        found += [_term(name, other[name]) for name in ("access_key", "number", "series") if other[name]]
    return " ".join(found)


def of_notice(notice: State) -> str:
    return " ".join(_term(name, notice[name]) for name in _OF_NOTICES if notice[name])


def query(wanted: Wanted) -> str:
    """In FTS5's syntax."""
    choices = [
        [_term(name, value) for value in ([values] if isinstance(values, str) else values)]
        for name, values in wanted.items()
        if name not in _DAYS
    ]
    if wanted.keys() & _DAYS.keys():
        first, last = (int(str(wanted.get(name, widest)).replace("-", "")) for name, widest in _DAYS.items())
        choices.append([f"{_DAY_LETTER}{digits}*" for digits in _prefixes(first, last, 8)])
    return " AND ".join(f"({' OR '.join(terms)})" for terms in choices)


def _prefixes(first: int, last: int, width: int) -> Iterator[str]:
    """The fewest prefixes that cover this range of numbers, and no other number with as many digits."""
    while first <= last:
        free = max(n for n in range(width) if first % 10**n == 0 and first + 10**n - 1 <= last)
        yield f"{first:0{width}}"[: width - free]
        first += 10**free


def query_of_keys(beginning: str) -> str:
    """For the documents with an access key that begins like this."""
    return _term("access_key", beginning) + "*"


@lru_cache(maxsize=4096)
def _shared_terms(*values: str | None) -> str:
    names = ("issuer_tax_id", *_SHARED)
    return " ".join(_term(name, value) for name, value in zip(names, values, strict=True) if value)


@lru_cache(maxsize=4096)
def _day_term(hour_in_utc: str) -> str:
    return _DAY_LETTER + day_in_sao_paulo(datetime.fromisoformat(hour_in_utc + ":00Z")).replace("-", "")


def _term(name: str, value: str) -> str:
    return _LETTERS[name] + _AS_COMPARED.get(name, str)(value).encode().hex()
