"""What the indexes hold of a document or a notice. A change here needs a new `database.LAYOUT`."""

from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

from fiscalstream.lifecycle.fields import State
from fiscalstream.times import to_millis
from fiscalstream.vendor import access_key
from fiscalstream.vendor.catalogue import KINDS

# A term is a filter's letter and then its value in hexadecimal, which no text can break out of.
_LETTERS = dict(
    zip(
        "app kind company_id issuer_tax_id status clearance month series id number access_key dps_id flag "  # noqa: SIM905
        "event_type document_id".split(),
        "ghijklmnopqrstu",
        strict=True,
    )
)
_shared_values = itemgetter(*list(_LETTERS)[:8])
_KIND_OF_MODEL = {kind.model: kind.name for kind in KINDS.values()}


# A book, a month, a number, an access key, 1 if of a key-only document, and the key's status.
# That is None where the key was only ever rejected, and so used up nothing.
Number = tuple[str, str, int, str, int, str | None]
# Since when, why, whether it is offline, the app and the issuer.
Attention = tuple[int, str | None, bool, str, str | None]


class Entries(NamedTuple):
    terms: str
    counted: tuple[str, str, str]  # app, kind, status
    updated: int
    attention: Attention | None
    numbers: list[Number]


def of_document(d: State) -> Entries:
    counted, updated = (d["app"], d["kind"], d["status"]), to_millis(d["updated_at"])
    if d["status"] == "merged":  # no list shows it
        return Entries("", counted, updated, None, [])
    return Entries(_document_terms(d), counted, updated, _attention(d), _numbers(d))


def term(name: str, value: str) -> str:
    return _LETTERS[name] + value.encode().hex()


def terms(values: Mapping[str, str | None]) -> str:
    """Both what is indexed and, since FTS5 reads a space as AND, a query."""
    return " ".join(term(name, value) for name, value in values.items() if value)


def _document_terms(d: State) -> str:
    found = [_shared_terms(*_shared_values(d))]
    for name in ("id", "number", "access_key", "dps_id"):
        if value := d[name]:
            found.append(term(name, value))
    for flag in d["flags"]:
        found.append(term("flag", flag))
    for other in d["other_keys"]:
        found.append(term("access_key", other["access_key"]))
    return " ".join(found)


@lru_cache(maxsize=4096)
def _shared_terms(*values: str | None) -> str:
    """Of the first eight filters, whose values many documents share."""
    return terms(dict(zip(_LETTERS, values, strict=False)))


def notice_terms(notice: State) -> str:
    return terms({name: notice[name] for name in ("app", "event_type", "document_id", "access_key")})


def _attention(document: State) -> Attention | None:
    status, flags, is_offline = document["status"], document["flags"], False
    why: str | None
    if status == "contingency_pending":
        why, since, is_offline = "flagged" if flags else None, "issued_at", True
    elif "rejected_after_contingency" in flags:
        why, since = "offline_rejected", "status_since"
    elif flags:
        why, since = "flagged", "updated_at"
    elif status in ("rejected", "cancel_pending"):
        why, since = "open_rejection" if status == "rejected" else status, "status_since"
    elif document["cancel_refusal"]:
        why, since = "cancel_refused", "updated_at"
    else:
        return None
    at = to_millis(document[since] or document["status_since"])
    return at, why, is_offline, document["app"], document["issuer_tax_id"]


def _numbers(document: State) -> list[Number]:
    """Where each of a document's well-formed keys stands in the books."""
    found = []
    if issuer := document["issuer_tax_id"]:
        status = document["status"]
        is_used = status != "rejected" or "rejected_after_contingency" in document["flags"]
        found.append(_number(document, document, issuer, document["month"], status if is_used else None))
    for other in document["other_keys"]:
        issuer, month = access_key.issuer_and_month(other["access_key"])
        found.append(_number(document, other, issuer, month or document["month"], other["status"]))
    return found


def _number(document: State, of: State, issuer: str, month: str | None, status: str | None) -> Number:
    """By the series and number that the vendor gave, or else those in the key."""
    key, kind, series, number = of["access_key"], document["kind"], of["series"], _integer(of["number"])
    if kind == "nfse":
        number = int(key[23:36]) if number is None else number
    elif number is None or not series or document["id"] is None:
        model, key_series, key_number = access_key.numbering(key)
        series, number = series or key_series, int(key_number) if number is None else number
        if document["id"] is None:  # any key can be verified, and an NFC-e's must not fill an NF-e's gap
            kind = _KIND_OF_MODEL.get(model, kind)
    return _book(document["app"], issuer, kind, series), month or "", number, key, int(document["id"] is None), status


@lru_cache(maxsize=4096)
def _book(app: str, issuer: str, kind: str, series: str | None) -> str:
    """The series is padded so that books sort by its value, and comes last since it may hold anything."""
    number = _integer(series)
    return f"{app}/{issuer}/{kind}/{(series or '') if number is None else number:>5}"


def parts_of_book(book: str) -> tuple[str, str, str, str | None]:
    app, issuer, kind, series = book.split("/", 3)
    return app, issuer, kind, series.lstrip() or None


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= 18 else None
