"""Actions are kept as rows, and publish nothing. The indexes give them their effect on attention and the books."""

from collections.abc import Iterator

from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle import actions
from fiscalstream.lifecycle.actions import Action, ActionUndone, LetterDismissed
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Write
from streams.store.partition import PartitionStore
from streams.store.row import Row


def keep(record: InputRecord, state: KeyState, action: Action | ActionUndone) -> Write | Duplicate:
    """An id is taken once and undone once, so a late copy of an action never brings it back."""
    is_undoing = isinstance(action, ActionUndone)
    has_effect = state.actions.get(action.id) if is_undoing else action.id not in state.actions
    if not has_effect:
        return Duplicate()
    row = record.row("action-undone" if is_undoing else "action", action.id, action.id, f"fiscalstream.{action.type}")
    state.apply(row)
    return Write(row)


def to_dead_letter(store: PartitionStore, row: Row) -> Iterator[tuple[str, Row, Hop]]:
    """The dismissal of a dead letter resolves it. Its undoing replays the letter, which opens it again if need be."""
    taken: Row | None = row
    if row.type == "action-undone":
        taken = next((one for one in store.rows_before(row) if (one.type, one.name) == ("action", row.name)), None)
    if taken and isinstance(action := actions.taken_in(taken.delivery), LetterDismissed):
        wanted = "dead", action.dead_letter
        if letter := next((one for one in store.rows_before(row) if (one.type, one.name) == wanted), None):
            yield row.subject, letter, Hop(HopKind.RESOLVED) if row is taken else letter.hop or Hop(HopKind.FORWARD)
