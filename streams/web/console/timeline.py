"""Reading a page of a document's history: which events came late, and what each did."""

from datetime import datetime
from typing import Literal, NamedTuple

from fiscalstream.models import Document, HistoryEntry
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS

Effect = Literal["version", "nothing", "taken_over", "no_version"]

_KEY_FIELDS = (*(kind.prefix + "ChaveAcesso" for kind in KINDS.values()), "chave", "chaveAcesso", "access_key")
# Breaks ties between events with the same date. A CT-e's cancellation, for one, carries its authorization's date.
_SEQUENCE = ("contingency_issued", "rejected", "authorized", "cancel_requested", "cancel_denied", "canceled")


class Step(NamedTuple):
    entry: HistoryEntry
    dated: datetime | None
    is_late: bool
    effect: Effect
    other_key: str | None  # set if the event is about another key than the document's current one


def timeline(document: Document, entries: list[HistoryEntry], *, from_the_start: bool) -> list[Step]:
    """In the order applied. An event is late if one on the same page happened after it and was received before it."""
    positions = [(entry.received_at, position) for entry in entries if (position := _position(entry))]
    claimed: set[str | None] = set()
    steps = []
    for entry in entries:
        position, key = _position(entry), _key(entry)
        is_late = position is not None and any(at < entry.received_at and other > position for at, other in positions)
        effect: Effect = "nothing"
        if entry.version is not None:
            effect = "version"
        elif document.status == "merged" or (document.id is not None and _is_imported_file(entry)):
            effect = "no_version"  # it may have counted in the document that took this one over, or in a later version
        elif document.id is not None and _is_keyed(entry) and key not in claimed:
            effect = "taken_over" if from_the_start else "no_version"
        if not (_is_keyed(entry) or _is_imported_file(entry)):
            claimed.add(key)
        steps.append(
            Step(entry, position[0] if position else None, is_late, effect, key if key != document.access_key else None)
        )
    return steps


def _position(entry: HistoryEntry) -> tuple[datetime, int] | None:
    """A sort key for when it happened. None for a refused cancellation, which carries only the date of issue."""
    happened = entry.event_type.rpartition(".")[2]
    if entry.occurred_at is None or happened == "cancel_rejected":
        return None
    return entry.occurred_at, _SEQUENCE.index(happened) if happened in _SEQUENCE else len(_SEQUENCE)


def _is_keyed(entry: HistoryEntry) -> bool:
    """Whether it names only an access key. An imported NF-e result can have such a type, and has a `tipo`."""
    known = EVENT_TYPES.get(entry.event_type)
    return known is not None and known.becomes == "keyed" and not _fields(entry).get("tipo")


def _is_imported_file(entry: HistoryEntry) -> bool:
    return entry.event_type in ("fiscalstream.note_imported", "fiscalstream.event_imported")


def _key(entry: HistoryEntry) -> str | None:
    return next((key for name in _KEY_FIELDS if isinstance(key := _fields(entry).get(name), str)), None)


def _fields(entry: HistoryEntry) -> dict[str, object]:
    return entry.payload if isinstance(entry.payload, dict) else {}
