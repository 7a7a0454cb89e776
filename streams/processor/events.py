"""Deduplicating an event, and applying it to its key's state."""

from fiscalstream import limits
from fiscalstream.lifecycle import events
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fold import DocumentFold
from fiscalstream.tffiscal.reader import read_notice
from fiscalstream.tffiscal.routing import Address
from fiscalstream.tffiscal.values import UnreadableError, Why
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Write
from streams.store.row import REPEAT, UNDONE, RowType


def apply_fact(record: InputRecord, state: KeyState, fact: Fact, row_type: RowType, name: str) -> Write | Duplicate:
    """Of two bodies with one event id, the first counts. Raises UnreadableError if they state different things."""
    if (row_type, name) in state.seen:
        return repeated(fact, state.seen[row_type, name])
    check_limits(state, fact)
    row = record.row(row_type, name, fact.event_id, fact.event_type)
    if fact.batch:
        row.reason = UNDONE if state.undone.covers(fact.batch, fact.received_at) else REPEAT * state.has_imported(fact)
    row.parsed_fact = fact
    state.apply(row)
    state.publish(row, state.document())
    return Write(row)


def apply_notice(record: InputRecord, state: KeyState, address: Address) -> Write | Duplicate:
    if ("notice", address.event_id) in state.seen:
        return Duplicate()
    row = record.row("notice", address.event_id, address.event_id, address.event_type)
    row.record = events.notice(record.key, record.delivery, read_notice(record.delivery, address))
    state.apply(row)
    return Write(row)


def repeated(fact: Fact, first_status: str | None) -> Duplicate:
    if fact.claim != first_status:
        raise UnreadableError(Why.CONFLICTING_EVENT)
    return Duplicate()


def check_limits(state: KeyState, fact: Fact) -> None:
    if len(state.seen) >= limits.EVENTS_PER_DOCUMENT:
        raise UnreadableError(Why.TOO_MANY_EVENTS)
    if isinstance(state.fold, DocumentFold) and not state.fold.has_room_for(fact):
        raise UnreadableError(Why.TOO_MANY_KEYS)
