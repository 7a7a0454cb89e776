"""Joining a document with its access key.

A cancellation, a verdict or an imported file names only an access key, whose partition is not the document's. The two
meet by hops: copies of a delivery, written to the deliveries topic under the other's key.

    document --claim--> key      the document notes its result as pending, and publishes nothing yet
    key --fact...--> document    what the key holds; stored, and not yet counted
    key --claimed--> document    the document applies its result and those facts, and publishes once
    key --fact--> document       from then on, whatever else comes
    document --release--> key    if the results that named the key are undone: the key is a document of its own again

Every NF-e joins. `imports.py` says when a document of another kind does.
"""

from collections.abc import Iterator

from fiscalstream import subjects
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle import reports
from fiscalstream.lifecycle.events import KEY_JOINED, RULES_CHANGED, Cause
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fold import DocumentFold, claims_key, names_key
from fiscalstream.subjects import DocumentSubject
from fiscalstream.tffiscal.reader import stored_fact
from streams.processor.events import apply_fact, check_limits, repeated
from streams.processor.imports import block_of
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Forward, Ignore, Write
from streams.processor.write_batch import WriteBatch
from streams.store.row import Row


def must_wait(record: InputRecord, state: KeyState, fact: Fact, batch: WriteBatch) -> bool:
    """Whether an event has to wait for a claim: a new one of its own, or the one that its event id has made."""
    if state.pending and fact.name in state.pending:
        return True
    subject, key = state.subject, fact.key or ""
    if not isinstance(subject, DocumentSubject) or key in state.claimed:
        return False
    claims = claims_key(subject.kind, fact)
    if not claims and batch.has_marks and names_key(fact):
        claims = batch.mark(record.partition, block_of(subject.app, subject.kind, key)) is not None
    return claims and ("event", fact.name) not in state.seen


def subject_of_key(document: str, key: str) -> str:
    app, kind, *_ = subjects.split(document)
    return subjects.of_key(app, key, kind)


def start_claim(record: InputRecord, state: KeyState, fact: Fact) -> Write | Forward | Duplicate:
    """The pending row reserves the event id, so that a second body under it cannot overtake the first."""
    if fact.name not in state.pending:
        check_limits(state, fact)
        row = record.row("pending", fact.name, fact.event_id, fact.event_type, fact.key or "")
        state.apply(row)
        return Write(row)
    first = state.pending[fact.name]
    if first.body == record.delivery.body:  # claiming again is harmless, and replaces a hop that was lost
        return Forward(subject_of_key(record.key, fact.key or ""), Hop(HopKind.CLAIM, record.key))
    first_fact = stored_fact(first)
    return repeated(fact, first_fact.claim if first_fact else None)


def accept_claim(record: InputRecord, state: KeyState, fact: Fact, claimant: str) -> Write | Forward:
    if ("claim", claimant) in state.seen:  # it has been sent every fact already
        return Forward(claimant, Hop(HopKind.CLAIMED, record.key))
    check_limits(state, fact)
    row = record.row("claim", claimant, fact.event_id, fact.event_type)
    state.apply(row)
    state.publish(row, state.document())
    return Write(row)


def note_holding(record: InputRecord, state: KeyState, claimant: str, *, is_held: bool) -> Write | Ignore:
    """A claimant that has released the key is still sent its facts, in case a new import names the key again."""
    if is_held != (claimant in state.released):
        return Ignore()
    delivery = record.delivery
    row = record.row("reclaimed" if is_held else "released", claimant, delivery.event_id, delivery.event_type)
    state.apply(row)
    state.publish(row, state.document())
    return Write(row)


def finish_claim(record: InputRecord, state: KeyState, fact: Fact) -> Write | Duplicate | Ignore:
    if ("event", fact.name) not in state.seen:
        return apply_fact(record, state, fact, "event", fact.name)
    if not (isinstance(state.subject, DocumentSubject) and fact.key) or fact.key in state.claimed:
        return Ignore()  # the answer to a claim that was repeated
    # The result made no claim when it was applied: under earlier rules, or before its key's block was imported.
    cause = RULES_CHANGED if state.subject.kind == "nfe" else Cause(fact.key, KEY_JOINED, reports.ORIGIN)
    row = record.row("joined", fact.key, cause.event_id, cause.event_type)
    state.apply(row)
    state.publish(row, state.document(), cause)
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
        case "unreadable" | "readable" | "undone":
            return row.hop
    return None


def holdings(row: Row, state: KeyState) -> Iterator[tuple[str, Row, Hop]]:
    """Once an import of a document has been undone, it tells its keys after each change whether it still names them.

    This is the one output that follows from the latest state, so that a replay never tells a key anything older.
    """
    if state.undone and isinstance(state.fold, DocumentFold) and row.type in ("event", "joined", "undone"):
        for key in sorted(state.claimed):
            kind = HopKind.RECLAIM if state.fold.names(key) else HopKind.RELEASE
            yield subject_of_key(row.subject, key), row, Hop(kind, row.subject)


def missing_claims(state: KeyState, rows: Iterator[Row]) -> Iterator[tuple[str, Row]]:
    """Each key that a document's stored results never claimed, with the first row that names it."""
    unclaimed = state.fold.unclaimed_keys() if isinstance(state.fold, DocumentFold) else set()
    while unclaimed and (row := next(rows, None)):
        fact = row.fact() if row.type == "event" else None
        if fact and fact.key in unclaimed:
            unclaimed.remove(fact.key)
            yield fact.key, row
