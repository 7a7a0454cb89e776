"""Which documents need somebody, why, and since when."""

from typing import NamedTuple

from fiscalstream.lifecycle.fields import State


class Need(NamedTuple):
    why: str | None  # None for an offline document with nothing else the matter
    since: str
    is_offline: bool = False  # it becomes `offline_overdue` by the clock, so a query decides that
    is_rejection: bool = False  # it ends once its number is authorized under another id: see `settles`


def need_of(document: State) -> Need | None:
    """The first reason that fits."""
    status, flags = document["status"], document["flags"]
    if status == "contingency_pending":
        return Need("flagged" if flags else None, document["issued_at"] or document["status_since"], is_offline=True)
    if "rejected_after_contingency" in flags:
        return Need("offline_rejected", document["status_since"], is_rejection=len(flags) == 1)
    if flags:
        return Need("flagged", document["updated_at"], is_rejection=flags == ["possibly_authorized"])
    if status == "rejected":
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
