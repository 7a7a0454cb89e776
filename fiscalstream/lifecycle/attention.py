"""Which documents need somebody, why, since when and by when. All times are in milliseconds."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from fiscalstream.lifecycle import books, deadlines
from fiscalstream.lifecycle.fields import State, is_denied
from fiscalstream.times import month_in_sao_paulo, to_millis

# The age at import from which a matter is not listed. A younger one may have been hidden by an outage.
OLD_AFTER = 7 * 24 * 3_600_000
_LIVE = ("authorized", "cancel_pending")


class Need(NamedTuple):
    why: str | None  # None if the reason depends on the time of the query
    since: int
    due: int | None = None  # without the offline limit: that is a setting, so each query adds it
    is_offline: bool = False  # it becomes `offline_overdue` by the clock, so a query decides that too
    is_rejection: bool = False  # it ends once its number is voided, or authorized under another id: see `settles`
    xml_due: int | None = None  # from then on it is `xml_missing`


def need_of(document: State, dismissed: Collection[str] = ()) -> Need | None:
    """The first reason that fits. A missing XML comes before a refused cancellation, which never ends.

    `dismissed` are matters, as `matters_of` names them.
    """
    need = _need_by_status(document)
    if need and dismissed and _matters_of_status(document, need).issubset(dismissed):
        need = None
    if not (document["xml_missing"] or document["other_keys"]):
        return need
    missing = [one for matter, one in _missing_xml(document).items() if matter not in dismissed]
    if not missing or (need and need.why not in ("offline_pending", "cancel_refused")):
        return need
    since, due = (min(to_millis(one[time]) for one in missing) for time in ("since", "due_at"))
    return (need or Need(None, since))._replace(xml_due=due)


def matters_of(document: State, now: int) -> set[str]:
    """The matters that a dismissal at this time covers. These names are stored. Any other matter is a new reason."""
    need = _need_by_status(document)
    missing = {matter for matter, one in _missing_xml(document).items() if to_millis(one["due_at"]) <= now}
    return missing | _matters_of_status(document, need) if need else missing


def month_of(document: State) -> str:
    """As the books have it: with no date at all, the month in which it arrived."""
    return str(document["month"] or month_in_sao_paulo(datetime.fromisoformat(document["status_since"])))


def window_to_cancel(kind: str, *keys: State) -> int | None:
    """Until when each of these keys that is authorized can be canceled."""
    times = [to_millis(key["authorized_at"]) for key in keys if key["status"] in _LIVE and key["authorized_at"]]
    return deadlines.to_cancel(kind, min(times)) if times else None


def _need_by_status(document: State) -> Need | None:
    status, flags = document["status"], document["flags"]
    if status == "contingency_pending":
        return Need("flagged" if flags else "offline_pending", _issued(document), is_offline=True)
    if "rejected_after_contingency" in flags:
        return Need("offline_rejected", _issued(document), is_rejection=len(flags) == 1)
    if flags:
        keys = (document, *document["other_keys"]) if "multiple_live_keys" in flags else ()
        due = window_to_cancel(document["kind"], *keys)
        return Need("flagged", _last_dated(document), due, is_rejection=flags == ["possibly_authorized"])
    if status == "rejected" and not (document["id"] is None and is_denied(document)):  # an old note cannot be resent
        return Need("open_rejection", _issued(document), _time_to_void(document), is_rejection=True)
    if status == "cancel_pending":
        return Need("cancel_pending", _last_dated(document))
    if document["cancel_refusal"]:
        return Need("cancel_refused", _last_dated(document), window_to_cancel(document["kind"], document))
    return None


def _issued(document: State) -> int:
    return to_millis(document["issued_at"] or document["status_since"])


def _last_dated(document: State) -> int:
    times = [document["issued_at"], document["authorized_at"], document["canceled_at"]]
    if "verification_rejected" in document["flags"]:
        times.append(document["verification"]["verified_at"])
    return max(map(to_millis, filter(None, times)), default=None) or _issued(document)


def _time_to_void(document: State) -> int | None:
    """None where the rejection has no number, or has used it up."""
    entry = books.entry_of(document, document, books.ATTEMPT)
    if entry is None or entry.number == books.NO_NUMBER or books.is_number_denied(document):
        return None
    return deadlines.to_void(document["kind"], entry.month)


def _matters_of_status(document: State, need: Need) -> set[str]:
    code = (document["reason"] or document["cancel_refusal"] or {}).get("code")
    return {f"{need.why} {code or ''}".rstrip(), *document["flags"]}


def _missing_xml(document: State) -> dict[str, State]:
    keys = (document, *document["other_keys"])
    return {f"xml_missing {key['access_key']}": key["xml_missing"] for key in keys if key["xml_missing"]}


def settles(status: str, authorized_at: int | None, rejected_at: int | None) -> bool:
    """Whether another id's key, of this status, ends the need of a rejection with the same number.

    A number that was authorized before the rejected note was issued settles nothing: that sale still has no note.
    """
    was_authorized = status in ("authorized", "cancel_pending", "canceled", "substituted")
    return was_authorized and (authorized_at is None or rejected_at is None or authorized_at >= rejected_at)
