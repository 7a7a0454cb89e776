"""What one event says of a document, and which of two such facts counts.

A later stage beats an earlier one, and inside a stage the later fact wins. Both orders are
total and depend on the facts alone, which is why the order of arrival cannot matter.
"""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from fiscalstream.lifecycle.codes import Meaning
from fiscalstream.lifecycle.reports import KeyReport
from fiscalstream.times import to_millis

OFFLINE, REJECTED, AUTHORIZED, CANCELED, SUBSTITUTED = range(5)  # the stages
NO_TIME = datetime.min.replace(tzinfo=UTC)


@dataclass(slots=True, frozen=True, order=True)
class Step:
    """A row of the lifecycle. Of two facts with one time, that with the higher `row` is later."""

    row: int
    stage: int
    status: str


ISSUED_OFFLINE = Step(0, OFFLINE, "contingency_pending")
REJECTION = Step(1, REJECTED, "rejected")
AUTHORIZATION = Step(2, AUTHORIZED, "authorized")
CANCEL_REQUEST = Step(3, AUTHORIZED, "cancel_pending")
CANCEL_REFUSAL = Step(4, AUTHORIZED, "authorized")
CANCELLATION = Step(5, CANCELED, "canceled")
SUBSTITUTION = Step(6, SUBSTITUTED, "substituted")

STEPS = {
    "contingenciapendente": ISSUED_OFFLINE,
    "negada": REJECTION,
    "autorizada": AUTHORIZATION,
    "emprocessodecancelamento": CANCEL_REQUEST,
    "cancelamentonegado": CANCEL_REFUSAL,
    "cancelada": CANCELLATION,
    "substituida": SUBSTITUTION,
}

Order = tuple[datetime, int, bool, bool, int, str, str]
Standing = tuple[int, Order, Step]  # of a fact: its stage, its order and its row of the lifecycle


def order_of(time: datetime | None, step: Step | None, origin: str, event_id: str, claim: str) -> Order:
    """Sorts facts from earlier to later: by time, row, webhook over import, and event id."""
    is_number = event_id.isascii() and event_id.isdigit()
    row = step.row if step else -1
    number = int(event_id) if is_number else 0
    return time or NO_TIME, row, origin == "webhook", not is_number, number, event_id, claim


@dataclass(slots=True)
class Fact:
    event_id: str
    event_type: str
    # The status or verdict as the vendor gave it. A known event id may not come back with another.
    claim: str
    # None for a verdict that moves no status, and for a report.
    step: Step | None
    order: Order
    # The access key, if well-formed. A malformed one is only among the fields.
    key: str | None
    # Fields of the public document, less the empty ones.
    fields: dict[str, Any]
    # True where the event names its document by access key alone.
    by_key: bool = False
    verification: dict[str, Any] | None = None
    # What the code of a rejection or of a refused cancellation reveals, if anything.
    meaning: Meaning | None = None
    received_at: str = ""
    # The import that brought it, if that can be undone.
    batch: str = ""
    # What the archiver or an import says of a file, where that is the event.
    report: KeyReport | None = None

    @property
    def name(self) -> str:
        """What makes a repeat of it a duplicate. Each run of an import counts apart, since each can be undone apart."""
        return f"{self.event_id} {self.batch} {self.received_at}" if self.batch else self.event_id


class Undone(dict[str, int]):
    """By batch, when it was last undone. A later run under the same name counts again."""

    def add(self, batch: str, at: str) -> None:
        self[batch] = max(to_millis(at), self.get(batch, 0))

    def covers(self, batch: str, imported_at: str) -> bool:
        return batch in self and to_millis(imported_at) <= self[batch]
