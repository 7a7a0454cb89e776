"""An access key answers for itself, whichever key its document shows now.

Answers have the shape of `fiscalstream.models.KeyStatus`.
"""

from collections.abc import Iterable

from fiscalstream import subjects
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal import access_key

_OF_EVERY_KEY = {"multiple_live_keys", "unreadable_event"}  # flags
# Of two answers that both hold the goods, that with the earlier status here is given.
_MOST_CAUTIOUS_FIRST = (
    "canceled",
    "substituted",
    "cancel_pending",
    "rejected",
    "unknown",
    "contingency_pending",
    "authorized",
)


def in_document(document: State, key: str) -> State | None:
    """None unless the document shows the key or has it among `other_keys`. Goods leave only under the key shown."""
    if document["access_key"] == key:
        return _answer(document, document["clearance"], document["flags"], document["subject"])
    for other in document["other_keys"]:
        if other["access_key"] == key:
            flags = sorted({*other["flags"], *_OF_EVERY_KEY.intersection(document["flags"])})
            return _answer(other, "hold", flags, document["subject"])
    return None


def only_rejected(subject: str, key: str, *, is_doubtful: bool) -> State:
    """For a key that the document neither shows nor lists, since all that it had was a rejection."""
    rejected = {"access_key": key, "status": "rejected", "number": None, "series": None}
    return _answer(rejected, "hold", ["possibly_authorized"] if is_doubtful else [], subject)


def numbered(document: State, number: str, series: str | None = None) -> list[State]:
    """Those of the document itself and its other keys that have this number, and series if one is given."""
    plain = access_key.without_leading_zeros
    return [
        one
        for one in (document, *document["other_keys"])
        if plain(one["number"] or "") == plain(number) and (not series or plain(one["series"] or "") == plain(series))
    ]


def most_cautious(answers: Iterable[State]) -> State | None:
    """Of several documents' answers for one key. Among equals, the company's own document comes first."""

    def caution(answer: State) -> tuple[bool, int, int, bool, str]:
        is_key_only = isinstance(subjects.parse(answer["subject"]), subjects.KeySubject)
        rank = _MOST_CAUTIOUS_FIRST.index(answer["status"])
        return answer["clearance"] == "release", rank, -len(answer["flags"]), is_key_only, answer["subject"]

    return min(answers, key=caution, default=None)


def _answer(of: State, clearance: str, flags: list[str], subject: str) -> State:
    """A number or series that the vendor did not give is read from the key."""
    key, series, number = of["access_key"], of["series"], of["number"]
    if access_key.is_well_formed("nfse" if len(key) == 50 else "nfe", key):
        in_key = access_key.numbering(key)
        series, number = series or in_key.series or None, number or in_key.number
    names = {"access_key": key, "status": of["status"], "clearance": clearance, "flags": flags}
    return names | {"number": number, "series": series, "subject": subject}
