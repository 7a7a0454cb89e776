"""The tax authorities' codes that say more than "no". docs/lifecycle.md lists them, with their sources.

One number can mean different things for different kinds of document, so each kind has a table of its own.
"""

from enum import Enum, auto
from typing import Any


class Meaning(Enum):
    KEY_EXISTS = auto()  # the authority holds this very document already
    NUMBER_EXISTS = auto()  # it holds this number, perhaps under another key
    DENIED = auto()  # it recorded the document and denied its use, which uses up the number
    MAY_BE_CANCELED = auto()  # it holds a cancellation, or another event that stands in the way of one


def _table(**codes: str) -> dict[str, Meaning]:
    return {code: Meaning[meaning.upper()] for meaning, listed in codes.items() for code in listed.split()}


_NFE = _table(
    key_exists="204",
    number_exists="205 216 218 467 485 539 561 562 613 620 635 661 691 692",
    denied="110 301 302 303 307",
)
REJECTIONS = {
    "nfe": _NFE,
    "nfce": _NFE,
    "cte": _table(
        key_exists="204",
        number_exists="205 216 218 539 600 638 640 642 643 645 697 756",
        denied="110 301 302 303 304 305 306",
    ),
    "dce": _table(key_exists="204", number_exists="205 218 539 562 613", denied="110"),
    "nfse": _table(number_exists="E0014 E1268 E10 E010 216 338 372 373"),
}
CANCEL_REFUSALS = {
    "nfe": _table(may_be_canceled="218 420 573 580"),
    "nfce": _table(may_be_canceled="218 420 573 580"),
    "cte": _table(may_be_canceled="218 576 631"),
    "dce": _table(may_be_canceled="218 420 573 580 631"),
    "nfse": _table(may_be_canceled="E0802 E0840 E0845 E0848 E1805 E7 E79 E079 1301"),
}


def of_rejection(kind: str, reason: dict[str, Any]) -> Meaning | None:
    meaning = REJECTIONS[kind].get((reason["code"] or "").upper())
    # Most denials have become plain rejections under the same codes, and only their text tells which this is.
    is_plain = meaning is Meaning.DENIED and (reason["message"] or "").lower().startswith("rejei")
    return None if is_plain else meaning


def of_cancel_refusal(kind: str, reason: dict[str, Any]) -> Meaning | None:
    return CANCEL_REFUSALS[kind].get((reason["code"] or "").upper())
