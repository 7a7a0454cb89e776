"""Deliveries that cannot be used. Each is kept, and holds the document that it names until it is resolved."""

from fiscalstream.lifecycle.events import DEAD_LETTER, DEAD_LETTER_RESOLVED, Cause
from fiscalstream.lifecycle.fields import with_unreadable_event
from fiscalstream.tffiscal.values import Why
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Ignore, Write
from streams.store.row import Row


def dead_letter(record: InputRecord, state: KeyState, why: Why) -> Write | Ignore:
    """One body makes one dead letter. Once that is resolved, only a replay or a hop can open it again."""
    delivery = record.delivery
    name = delivery.body_hash()
    if name in state.dead_letters and (state.dead_letters[name] or record.hop is None):
        return Ignore()
    return _hold(state, record.row("dead", name, delivery.event_id, delivery.event_type, why))


def resolve(record: InputRecord, state: KeyState) -> Write | Ignore:
    if not is_open(record, state):
        return Ignore()
    name = record.delivery.body_hash()
    return _release(state, record.row("resolved", name, name, DEAD_LETTER_RESOLVED))


def note_elsewhere(record: InputRecord, state: KeyState, source: str, *, is_open: bool) -> Write | Ignore:
    body_hash = record.delivery.body_hash()
    name = f"{source} {body_hash}"
    if is_open == (name in state.unreadable):
        return Ignore()
    if is_open:
        return _hold(state, record.row("unreadable", name, body_hash, DEAD_LETTER))
    return _release(state, record.row("readable", name, body_hash, DEAD_LETTER_RESOLVED))


def is_open(record: InputRecord, state: KeyState) -> bool:
    """Whether this body is an unresolved dead letter of this key."""
    return bool(state.dead_letters) and state.dead_letters.get(record.delivery.body_hash(), False)


def _hold(state: KeyState, row: Row) -> Write:
    """Flags the last version rather than fold a new one, since a fault in the fold may be the cause."""
    state.apply(row)
    if state.last and not state.holder:
        cause = Cause(row.delivery.body_hash(), DEAD_LETTER, row.delivery.origin)
        state.publish(row, with_unreadable_event(state.last), cause)
    return Write(row)


def _release(state: KeyState, row: Row) -> Write:
    state.apply(row)
    state.publish(row, state.document())
    return Write(row)
