"""Actions: what people have settled, as bodies in the deliveries topic. These shapes are a stored format.

The worker that takes a request checks it and writes it. The delivery's `received_at` is the action's time.
"""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle.reports import Number
from fiscalstream.tffiscal.values import UnreadableError, Why
from fiscalstream.times import read_time

ORIGIN = "action"  # the ingress gives the origin `webhook`, and `import` its own two, so neither can forge an action
ListName = Literal["dismissals", "voids", "expected"]


class _Body(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    # A worker from before actions keeps an unknown version as a dead letter, which can be replayed after its upgrade.
    version: Literal["action-1"] = "action-1"
    id: str
    key: str  # its Kafka key: that of the document, the notice, the dead letter or the range
    by: str


class _Action(_Body):
    listed_in: ClassVar[ListName]

    request: str  # follows from the caller and the idempotency key
    digest: str  # of what the request asked for
    issuers: list[str]  # tax ids, or companies as `books.stand_in_for` names them. A token must see all, to see this
    note: str | None


class Dismissed(_Action):
    listed_in = "dismissals"

    type: Literal["dismissed"] = "dismissed"
    why: str
    covers: list[str]  # see `attention.matters_of`


class LetterDismissed(_Action):
    listed_in = "dismissals"

    type: Literal["letter_dismissed"] = "letter_dismissed"
    why: str
    dead_letter: str


class Voided(_Action):
    listed_in = "voids"

    type: Literal["voided"] = "voided"
    issuer_tax_id: str
    kind: str
    state: str
    series: str
    first: Number
    last: Number
    protocol: str


class Expected(_Action):
    listed_in = "expected"

    type: Literal["expected"] = "expected"
    submitted_at: str


class ActionUndone(_Body):
    """Has the id and the key of the action that it takes back."""

    type: Literal["action_undone"] = "action_undone"


Action = Dismissed | LetterDismissed | Voided | Expected
_ANY: TypeAdapter[Action | ActionUndone] = TypeAdapter(
    Annotated[Action | ActionUndone, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


def parse(body: bytes) -> Action | ActionUndone:
    """Raises UnreadableError for a later release's action, or for what is none."""
    try:
        action = _ANY.validate_json(body)
    except ValidationError:
        raise UnreadableError(Why.UNSUPPORTED_VERSION) from None
    if isinstance(action, Expected) and not (action.submitted_at.endswith("Z") and read_time(action.submitted_at)):
        raise UnreadableError(Why.UNSUPPORTED_VERSION)
    return action


def taken_in(delivery: Delivery) -> Action:
    """Of a row of the type `action`."""
    action = parse(delivery.body)
    assert not isinstance(action, ActionUndone)
    return action


def delivery_of(app: str, action: Action | ActionUndone, at: str) -> Delivery:
    body = action.model_dump_json().encode()
    return Delivery(body, app, f"fiscalstream.{action.type}", action.id, origin=ORIGIN, received_at=at)


def described(delivery: Delivery, undoing: Delivery | None = None) -> dict[str, object]:
    """In the shape of `fiscalstream.models.Dismissal`, `Void` or `Expectation`."""
    action = taken_in(delivery)
    said: dict[str, object] = {"id": action.id, "app": delivery.app, "by": action.by, "at": delivery.received_at}
    said |= {"note": action.note, "undone_by": undoing and parse(undoing.body).by}
    said["undone_at"] = undoing and undoing.received_at
    match action:
        case Dismissed():
            return said | {"subject": action.key, "why": action.why, "dead_letter": None}
        case LetterDismissed():
            return said | {"subject": None, "why": action.why, "dead_letter": action.dead_letter}
        case Voided():
            return said | action.model_dump(exclude={"type", *_Action.model_fields})
        case Expected():
            return said | {"subject": action.key, "submitted_at": action.submitted_at}
