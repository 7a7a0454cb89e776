"""Bringing stored documents in line with today's rules, after an upgrade.

Each row says which rules wrote it, so a store knows when its partition holds older work. The partition's
owner then compares every subject with the rules, a few at a time, and writes a `rederive` hop for each that
differs. The processor handles that like any input, so any owner computes the same version from it. Further
hops record how far the comparison has come, and the next owner goes on from there.
"""

import time
from collections.abc import Iterator

from fiscalstream.delivery import Delivery
from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.kafka.sender import Outgoing
from fiscalstream.lifecycle.events import RULES_CHANGED, changed_fields
from fiscalstream.lifecycle.fold import RULES_VERSION, DocumentFold
from fiscalstream.times import from_millis
from streams.processor.inputs import InputRecord, RederiveProgress
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Ignore, Write
from streams.store.partition import PartitionStore

_SUBJECTS_PER_STEP = 100  # some ten milliseconds of the event loop
_STEPS_PER_CHECKPOINT = 20


def is_due(store: PartitionStore) -> bool:
    return store.progress.oldest_rules is not None and store.progress.oldest_rules < RULES_VERSION


def compare(installation: Installation, store: PartitionStore) -> Iterator[list[Outgoing]]:
    """Goes on from the last checkpoint to the next, and gives the hops of each step. It may pause between steps."""
    rules, _, after = store.progress.rederived_to.partition(" ")
    after = after if rules == str(RULES_VERSION) else ""
    kind = HopKind.REDERIVED_SOME
    for _ in range(_STEPS_PER_CHECKPOINT):
        keys = store.subjects_after(after, _SUBJECTS_PER_STEP)
        yield [_hop(installation, key, HopKind.REDERIVE) for key in keys if _differs(KeyState(key, store.rows(key)))]
        after = keys[-1] if keys else after
        if len(keys) < _SUBJECTS_PER_STEP:
            kind = HopKind.REDERIVED_ALL
            break
    yield [_hop(installation, after, kind)]


def rederive(record: InputRecord, state: KeyState) -> Write | Ignore:
    """Besides a new version, the row sends the hops that the earlier rules did not."""
    if not _differs(state):
        return Ignore()
    row = record.row("rederived", RULES_CHANGED.event_id, RULES_CHANGED.event_id, RULES_CHANGED.event_type)
    state.apply(row)
    state.publish(row, state.document(), RULES_CHANGED)
    return Write(row)


def note_progress(record: InputRecord, progress: RederiveProgress) -> Write | Ignore:
    if progress.rules != str(RULES_VERSION):
        return Ignore()
    return Write(record.row("rules", "all" if progress.is_complete else "some", "", ""))


def _differs(state: KeyState) -> bool:
    if state.is_held or (isinstance(state.fold, DocumentFold) and state.fold.unclaimed_keys()):
        return True
    try:
        document = state.document()
    except Exception:  # the processor will meet the fault too, and make a dead letter of it
        return True
    return document is not None and bool(changed_fields(state.last, document))


def _hop(installation: Installation, key: str, kind: HopKind) -> Outgoing:
    event_id, event_type, origin = RULES_CHANGED
    now, app = from_millis(int(time.time() * 1000)), key.partition("/")[0]
    delivery = Delivery(b'{"rules":%d}' % RULES_VERSION, app, event_type, event_id, origin=origin, received_at=now)
    return records.outgoing(installation, key, delivery, Hop(kind, str(RULES_VERSION)))
