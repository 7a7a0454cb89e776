"""The public records, as CloudEvents. `fiscalstream.models` describes the same shapes to readers."""

from itertools import compress
from operator import itemgetter, ne
from typing import Any, NamedTuple

import orjson

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.lifecycle.fold import RULES_VERSION
from fiscalstream.tffiscal.values import UnreadableError, Why
from fiscalstream.times import to_millis

STATUS_CHANGED = "fiscalstream.status.changed"
DOCUMENT_UPDATED = "fiscalstream.document.updated"
NOTICE = "fiscalstream.notice"

_COMPARED = sorted(BLANK.keys() - {"version", "updated_at", "status_since"})
_compared = itemgetter(*_COMPARED)
_NOTHING: State = BLANK | {"version": 0, "flags": [], "other_keys": []}
_AT_FIRST = _compared(_NOTHING)


class Cause(NamedTuple):
    event_id: str
    event_type: str
    origin: str


RULES_CHANGED = Cause(f"rules-{RULES_VERSION}", "fiscalstream.rules_changed", "rules")
# Of the version in which a document takes over an imported key that an earlier result of its own had named.
KEY_JOINED = "fiscalstream.key_joined"
# The event types of the versions that set and clear `unreadable_event`. The event id is the dead letter's.
DEAD_LETTER, DEAD_LETTER_RESOLVED = "fiscalstream.dead_letter", "fiscalstream.dead_letter_resolved"


def changed_fields(last: State | None, state: State) -> list[str]:
    return list(compress(_COMPARED, map(ne, _compared(state), _compared(last) if last else _AT_FIRST)))


def next_version(
    last: State | None, state: State, cause: Cause, delivery: Delivery, written_at: str, floor: int = 0
) -> bytes | None:
    """The record that takes a document from `last` to `state`, or None if they do not differ.

    Fills in the version and the two times of `state`. Raises UnreadableError past the size limit.

    After a restore the version is above `floor`. A document's first such version is published even if nothing
    differs, since a subscriber may hold a later state than `last`, which only a new version replaces.
    """
    before, changed = last or _NOTHING, changed_fields(last, state)
    if not changed and before["version"] > floor:
        return None
    if last and to_millis(last["updated_at"]) > to_millis(written_at):
        written_at = last["updated_at"]
    status_changed = state["status"] != before["status"]
    state["version"] = version = max(before["version"], floor) + 1
    state["updated_at"] = written_at
    state["status_since"] = written_at if status_changed else before["status_since"]
    data = {
        "previous_status": before["status"],
        "changed": changed,
        "cause": {"event_id": cause.event_id, "event_type": cause.event_type, "origin": cause.origin},
        "document": state,
    }
    subject = state["subject"]
    event_type = STATUS_CHANGED if status_changed else DOCUMENT_UPDATED
    record = _cloud_event(f"{subject}@{version}", event_type, subject, delivery, data)
    # Holding a document adds a few bytes to it, and must work at any size.
    return record if cause.event_type == DEAD_LETTER else _within_limit(record)


def notice(key: str, delivery: Delivery, data: dict[str, Any]) -> bytes:
    return _within_limit(_cloud_event(key, NOTICE, key, delivery, data))


def _cloud_event(event_id: str, event_type: str, subject: str, delivery: Delivery, data: object) -> bytes:
    record = orjson.dumps(
        {
            "specversion": "1.0",
            "id": event_id,
            "source": "/fiscalstream/" + delivery.app,
            "type": event_type,
            "subject": subject,
            "time": delivery.received_at,
            "data": data,
        }
    )
    return bytes(memoryview(record))  # a copy, since orjson's own keeps a buffer of 16 KiB


def _within_limit(record: bytes) -> bytes:
    if len(record) > limits.RECORD_BYTES:
        raise UnreadableError(Why.TOO_LARGE)
    return record
