"""Joining an NF-e with its access key.

A cancellation or a verdict names only an access key, whose partition is not the document's. The two
meet by hops: copies of a delivery, written to the deliveries topic under the other's key.

    document --claim--> key      the document notes its result as pending, and publishes nothing yet
    key --fact...--> document    what the key holds; stored, and not yet counted
    key --claimed--> document    the document applies its result and those facts, and publishes once
    key --fact--> document       from then on, whatever else comes
"""

from collections.abc import Iterator

from fiscalstream import subjects
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle.events import RULES_CHANGED
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fold import DocumentFold, claims_key, merged
from fiscalstream.subjects import DocumentSubject
from fiscalstream.tffiscal.reader import stored_fact
from streams.processor.events import apply_fact, check_limits, repeated
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Forward, Ignore, Write
from streams.store.row import Row


def must_wait(state: KeyState, fact: Fact) -> bool:
    """Whether an event has to wait for a claim: a new one of its own, or the one that its event id has made."""
    if fact.event_id in state.pending:
        return True
    subject, fold = state.subject, state.fold
    if not (isinstance(subject, DocumentSubject) and claims_key(subject.kind, fact)):
        return False
    assert isinstance(fold, DocumentFold)
    return not fold.has_claimed(fact.key or "") and ("event", fact.event_id) not in state.seen


def start_claim(record: InputRecord, state: KeyState, fact: Fact) -> Write | Forward | Duplicate:
    """The pending row reserves the event id, so that a second body under it cannot overtake the first."""
    if fact.event_id not in state.pending:
        check_limits(state, fact)
        row = record.row("pending", fact.event_id, fact.event_id, fact.event_type, fact.key or "")
        state.apply(row, fact)
        return Write(row)
    first_status, first_body = state.pending[fact.event_id]
    if first_body == record.delivery.body_hash():  # claiming again is harmless, and replaces a hop that was lost
        return Forward(subjects.of_key(record.delivery.app, fact.key or ""), Hop(HopKind.CLAIM, record.key))
    return repeated(fact, first_status)


def accept_claim(record: InputRecord, state: KeyState, fact: Fact, claimant: str) -> Write | Forward:
    if ("claim", claimant) in state.seen:  # it has been sent every fact already
        return Forward(claimant, Hop(HopKind.CLAIMED, record.key))
    check_limits(state, fact)
    row = record.row("claim", claimant, fact.event_id, fact.event_type)
    state.apply(row)
    if state.last and len(state.claimants) == 1:
        state.publish(row, merged(state.last, claimant))
    return Write(row)


def finish_claim(record: InputRecord, state: KeyState, fact: Fact) -> Write | Duplicate | Ignore:
    if ("event", fact.event_id) not in state.seen:
        return apply_fact(record, state, fact, "event", fact.event_id)
    if not (isinstance(state.fold, DocumentFold) and fact.key in state.fold.unclaimed_keys()):
        return Ignore()  # the answer to a claim that was repeated
    # The result was applied under rules by which it made no claim.
    row = record.row("joined", fact.key or "", RULES_CHANGED.event_id, RULES_CHANGED.event_type)
    state.apply(row)
    state.publish(row, state.document(), RULES_CHANGED)
    return Write(row)


def hop_to_claimants(row: Row) -> Hop | None:
    """How an access key passes one of its rows on to the documents that claim it."""
    match row.type:
        case "event":
            return Hop(HopKind.FACT, row.subject)
        case "dead":
            return Hop(HopKind.UNREADABLE, row.subject)
        case "resolved":
            return Hop(HopKind.READABLE, row.subject)
        case "unreadable" | "readable":
            return row.hop
    return None


def missing_claims(state: KeyState, rows: Iterator[Row]) -> Iterator[tuple[str, Row]]:
    """Each key that a document's stored results never claimed, with the first row that names it."""
    unclaimed = state.fold.unclaimed_keys() if isinstance(state.fold, DocumentFold) else set()
    while unclaimed and (row := next(rows, None)):
        fact = stored_fact(row.delivery) if row.type == "event" else None
        if fact and fact.key in unclaimed:
            unclaimed.remove(fact.key)
            yield fact.key, row
