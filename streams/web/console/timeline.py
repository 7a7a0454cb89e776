"""Reading a page of a document's history: what each event said, what it did, and why it lost if it did."""

from datetime import datetime
from typing import Literal, NamedTuple

import orjson

from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle.facts import Fact, Order
from fiscalstream.models import Document, HistoryEntry
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from fiscalstream.tffiscal.reader import stored_fact
from fiscalstream.times import write_time

Effect = Literal["version", "nothing", "taken_over", "no_version"]
Loss = Literal["stage", "date", "key", "outranked"]

_KEY_FIELDS = (*(kind.prefix + "ChaveAcesso" for kind in KINDS.values()), "chave", "chaveAcesso", "access_key")
# Breaks ties between events with the same date. A CT-e's cancellation, for one, carries its authorization's date.
_SEQUENCE = ("contingency_issued", "rejected", "authorized", "cancel_requested", "cancel_denied", "canceled")


class Step(NamedTuple):
    entry: HistoryEntry
    fact: Fact | None  # what it said, if it is the vendor's
    dated: datetime | None
    is_late: bool
    effect: Effect
    other_key: str | None  # set if the event is about another key than the document's current one
    before: str | None  # the document's status, where the page shows it
    after: str | None
    loss: Loss | None  # why the status is not the one that it said


def timeline(document: Document, entries: list[HistoryEntry], *, from_the_start: bool) -> list[Step]:
    """In the order applied. An event is late if one on the same page happened after it and was received before it."""
    positions = [(entry.received_at, position) for entry in entries if (position := _position(entry))]
    claimed: set[str | None] = set()
    steps: list[Step] = []
    for entry in entries:
        position, key, fact = _position(entry), _key(entry), _fact(entry)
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
        before = steps[-1].after if steps else None
        after = entry.status or before
        loss = _loss(fact, after, steps) if fact and after and effect in ("version", "nothing") else None
        dated, other_key = position[0] if position else None, key if key != document.access_key else None
        steps.append(Step(entry, fact, dated, is_late, effect, other_key, before, after, loss))
    return steps


def _loss(fact: Fact, status: str, earlier: list[Step]) -> Loss | None:
    """By the fold's rules: under one key a later stage wins, and within a stage the later date."""
    if fact.step is None or fact.step.status == status:
        return None
    winners = [step.fact for step in earlier if step.fact and step.fact.step and step.fact.step.status == status]
    best = max((_standing(one) for one in winners if None in (one.key, fact.key) or one.key == fact.key), default=None)
    if best and best > _standing(fact):
        return "stage" if best[0] > fact.step.stage else "date"
    return "key" if any(one.key != fact.key for one in winners) else "outranked"


def _standing(fact: Fact) -> tuple[int, Order]:
    assert fact.step
    return fact.step.stage, fact.order


def _fact(entry: HistoryEntry) -> Fact | None:
    """Reads the payload as the worker did. A history leaves out the envelope, so that is put back."""
    if entry.event_type.startswith("fiscalstream."):
        return None
    body = entry.payload
    if _is_keyed(entry):
        body = {"data": body, "occurred_at": entry.occurred_at and write_time(entry.occurred_at)}
    return stored_fact(Delivery(orjson.dumps(body), "any", entry.event_type, entry.event_id, origin=entry.origin))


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
