"""Which documents need somebody, why, and since when."""

from typing import NamedTuple

from fiscalstream.lifecycle.fields import State, is_denied
from fiscalstream.times import to_millis


class Need(NamedTuple):
    why: str | None  # None where only the clock can give it a reason
    since: str
    is_offline: bool = False  # it becomes `offline_overdue` by the clock, so a query decides that
    is_rejection: bool = False  # it ends once its number is authorized under another id: see `settles`
    xml_due: str | None = None  # from then on it is `xml_missing`, by the clock too


def need_of(document: State) -> Need | None:
    """The first reason that fits. A missing XML comes before a refused cancellation, which never ends."""
    need = _need_by_status(document)
    if not (document["xml_missing"] or document["other_keys"]) or (need and need.why not in (None, "cancel_refused")):
        return need
    missing = [key["xml_missing"] for key in (document, *document["other_keys"]) if key["xml_missing"]]
    if not missing:
        return need
    since, due = (min((one[time] for one in missing), key=to_millis) for time in ("since", "due_at"))
    return (need or Need(None, since))._replace(xml_due=due)


def _need_by_status(document: State) -> Need | None:
    status, flags = document["status"], document["flags"]
    if status == "contingency_pending":
        return Need("flagged" if flags else None, document["issued_at"] or document["status_since"], is_offline=True)
    if "rejected_after_contingency" in flags:
        return Need("offline_rejected", document["status_since"], is_rejection=len(flags) == 1)
    if flags:
        return Need("flagged", document["updated_at"], is_rejection=flags == ["possibly_authorized"])
    if status == "rejected" and not (document["id"] is None and is_denied(document)):  # an old note cannot be resent
        return Need("open_rejection", document["status_since"], is_rejection=True)
    if status == "cancel_pending":
        return Need("cancel_pending", document["status_since"])
    return Need("cancel_refused", document["updated_at"]) if document["cancel_refusal"] else None


def settles(status: str, authorized_at: int | None, rejected_at: int | None) -> bool:
    """Whether another id's key, of this status, ends the need of a rejection with the same number.

    A number that was authorized before the rejected note was issued settles nothing: that sale still has no note.
    """
    was_authorized = status in ("authorized", "cancel_pending", "canceled", "substituted")
    return was_authorized and (authorized_at is None or rejected_at is None or authorized_at >= rejected_at)
