"""A record of the deliveries topic, and what it asks of the processor: one of a closed set of inputs."""

from dataclasses import dataclass
from typing import Literal

from fiscalstream.delivery import Delivery
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle import actions, reports
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import Address, hash_key, locate
from fiscalstream.tffiscal.values import UnreadableError, Why
from streams.store.row import Row, RowType


@dataclass(slots=True)
class InputRecord:
    partition: int
    offset: int
    timestamp: int
    key: str
    delivery: Delivery
    hop: Hop | None
    input: "Input | None" = None  # once it has been read

    def row(self, row_type: RowType, name: str, event_id: str, event_type: str, reason: str = "") -> Row:
        return Row(
            self.key, row_type, name, self.offset, self.timestamp, event_id, event_type, reason, self.hop, self.delivery
        )


@dataclass(slots=True)
class Event:
    """A fact of the document or access key that the record's key names."""

    fact: Fact


@dataclass(slots=True)
class Notice:
    address: Address


@dataclass(slots=True)
class WrongKey:
    """The delivery belongs under another key, as when an earlier release or a stranger wrote it."""

    key: str


@dataclass(slots=True)
class Claim:
    """To an access key: a document's result names you."""

    fact: Fact
    claimant: str


@dataclass(slots=True)
class KeyFact:
    """To a document: a fact of an access key that you have claimed."""

    fact: Fact
    source: str


@dataclass(slots=True)
class ClaimConfirmed:
    """To a document: you have all of the key's facts, so apply the result that made the claim."""

    fact: Fact


@dataclass(slots=True)
class Resolution:
    """The dead letter with this key and body has been read after all, or an operator has dismissed it."""


@dataclass(slots=True)
class DeadLetterElsewhere:
    """A dead letter under another key names this subject."""

    source: str
    is_open: bool


@dataclass(slots=True)
class Rederive:
    """Today's rules may make something else of this subject than what is stored."""


@dataclass(slots=True)
class RederiveProgress:
    """The partition's subjects up to the record's key, or all of them, have been compared with these rules."""

    rules: str
    is_complete: bool


@dataclass(slots=True)
class Holding:
    """To an access key: whether a document that has claimed you still has a result that names you."""

    claimant: str
    is_held: bool


@dataclass(slots=True)
class BookEntry:
    """An import's report that is about no document."""

    report: reports.RangeVoided | reports.IssuerNamed


@dataclass(slots=True)
class Broadcast:
    """Every partition has to be told, by a hop of this kind. The same name is not broadcast twice."""

    kind: HopKind
    name: str


@dataclass(slots=True)
class Mark:
    """A broadcast has reached this partition."""

    type: Literal["block", "undone-batch"]
    name: str


@dataclass(slots=True)
class Undo:
    """The subject's records of this batch no longer count."""

    batch: str


@dataclass(slots=True)
class Act:
    """Somebody's action on what the record's key names, or its undoing."""

    action: actions.Action | actions.ActionUndone


@dataclass(slots=True)
class Unreadable:
    """It must become a dead letter."""

    error: Exception


Input = (
    Event
    | Notice
    | WrongKey
    | Claim
    | KeyFact
    | ClaimConfirmed
    | Resolution
    | DeadLetterElsewhere
    | Rederive
    | RederiveProgress
    | Holding
    | BookEntry
    | Broadcast
    | Mark
    | Undo
    | Act
    | Unreadable
)


def read_input(record: InputRecord) -> Input:
    try:
        return _read(record)
    except MemoryError:
        raise
    except Exception as error:
        return Unreadable(error)


def _read(record: InputRecord) -> Input:
    hop = record.hop
    if hop is None:
        return _delivered(record)
    match hop.kind:
        case HopKind.FORWARD:
            return _delivered(record)
        case HopKind.CLAIM:
            return Claim(_fact(record), hop.subject)
        case HopKind.FACT:
            return KeyFact(_fact(record), hop.subject)
        case HopKind.CLAIMED:
            return ClaimConfirmed(_fact(record))
        case HopKind.RESOLVED:
            return Resolution()
        case HopKind.UNREADABLE | HopKind.READABLE:
            return DeadLetterElsewhere(hop.subject, hop.kind is HopKind.UNREADABLE)
        case HopKind.REDERIVE:
            return Rederive()
        case HopKind.REDERIVED_SOME | HopKind.REDERIVED_ALL:
            return RederiveProgress(hop.subject, hop.kind is HopKind.REDERIVED_ALL)
        case HopKind.RELEASE | HopKind.RECLAIM:
            return Holding(hop.subject, hop.kind is HopKind.RECLAIM)
        case HopKind.IMPORTED:
            return Broadcast(HopKind.BLOCK, "")
        case HopKind.BLOCK | HopKind.UNDO_BATCH:
            return Mark("block" if hop.kind is HopKind.BLOCK else "undone-batch", hop.subject)
        case HopKind.UNDO:
            report = reports.parse(record.delivery.body)
            if not isinstance(report, reports.BatchUndone):
                raise UnreadableError(Why.MISSING_ID)
            return Undo(report.batch)


def _delivered(record: InputRecord) -> Event | Notice | WrongKey | BookEntry | Broadcast | Act:
    try:
        address = locate(record.delivery)
    except UnreadableError:
        if record.key != (key := hash_key(record.delivery)):
            return WrongKey(key)
        raise
    if record.key != address.key:
        return WrongKey(address.key)
    if report := address.report:
        if isinstance(report, reports.BatchUndone):
            return Broadcast(HopKind.UNDO_BATCH, record.delivery.received_at)
        if isinstance(report, reports.RangeVoided | reports.IssuerNamed):
            return BookEntry(report)
    if address.becomes == "action":
        return Act(actions.parse(record.delivery.body))
    return Notice(address) if address.becomes == "notice" else Event(read_fact(record.delivery, address))


def _fact(record: InputRecord) -> Fact:
    return read_fact(record.delivery, locate(record.delivery))
