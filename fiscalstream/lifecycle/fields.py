"""From the aggregate of one key to the fields, flags and clearance of the public document."""

from datetime import datetime
from typing import Any

from fiscalstream.lifecycle import facts, verdicts
from fiscalstream.lifecycle.aggregate import Aggregate
from fiscalstream.models import Document, OtherKey
from fiscalstream.tffiscal import access_key
from fiscalstream.times import month_in_sao_paulo

State = dict[str, Any]

# Documents share these empty lists, so replace one and never change it.
_NO_FILES: State = {"files": [], "tried_links": []}
# Every field, in the order in which it is published.
BLANK: State = dict.fromkeys(Document.model_fields) | _NO_FILES
BLANK_OTHER_KEY: State = {**dict.fromkeys(OtherKey.model_fields), "flags": []} | _NO_FILES
_RELEASED = {"authorized", "contingency_pending"}


def with_defaults(stored: State) -> State:
    """A document as some release published it, with the fields that have been added since."""
    if len(stored) != len(BLANK):
        stored = BLANK | stored
    if stored["other_keys"]:
        stored["other_keys"] = [BLANK_OTHER_KEY | other for other in stored["other_keys"]]
    return stored


def with_unreadable_event(document: State) -> State:
    """An event that cannot be read may have canceled the document, so it is held."""
    return document | {"flags": sorted({*document["flags"], "unreadable_event"}), "clearance": "hold"}


def withdrawn(document: State) -> State:
    """A document's last state, once every import that told of it has been undone."""
    names = {name: document[name] for name in ("subject", "app", "kind", "company_id", "id", "access_key")}
    return BLANK | names | {"status": "withdrawn", "clearance": "hold", "flags": [], "other_keys": []}


def is_denied(document: State) -> bool:
    """Whether the XML of the key shown says that its use was denied."""
    return any(file["proves"] == "denied" for file in document["files"])


def describe(names: State, status: str, key: str | None, aggregate: Aggregate, flags: list[str]) -> State:
    """`key` is well-formed, and `flags` are those of all its keys."""
    state = {**BLANK, **names, **aggregate.fields()}
    state["status"] = status
    if key:
        state["access_key"] = key
        state["issuer_tax_id"], state["month"] = access_key.issuer_and_month(key)
    else:
        state["issuer_tax_id"], _ = access_key.issuer_and_state_of_dps(state["dps_id"])
    if state["month"] is None:
        state["month"] = _month(state, aggregate)
    if status != "authorized":
        state["cancel_refusal"] = None
    elif aggregate.refused and state["cancel_refusal"] is None:
        state["cancel_refusal"] = {"code": None, "message": None}
    if aggregate.verdict:
        state["verification"] = aggregate.verification
    if files := aggregate.files:
        has_results = aggregate.best is not None
        state |= files.described(state, has_results=has_results)
        flags = flags + ["test_environment"] * files.is_test(has_results=has_results)
    state["flags"] = flags = sorted(flags + _flags(state, key, aggregate))
    state["clearance"] = "release" if status in _RELEASED and not flags else "hold"
    state["other_keys"] = []
    return state


def _month(state: State, aggregate: Aggregate) -> str | None:
    """For a document whose key gives none: the month of its issue, or else of its first dated stage."""
    if state["issued_at"]:
        return month_in_sao_paulo(datetime.fromisoformat(state["issued_at"]))
    times = [time for time in aggregate.latest_by_stage.values() if time is not facts.NO_TIME]
    return month_in_sao_paulo(min(times)) if times else None


def _flags(state: State, key: str | None, aggregate: Aggregate) -> list[str]:
    flags = []
    if _is_contradicted(state, aggregate):
        flags.append("contradiction")
    if (len(key) == 44 and access_key.check_digit(key[:43]) != key[43]) if key else state["access_key"]:
        flags.append("invalid_access_key")
    if aggregate.possibly_canceled and state["status"] == "authorized":
        flags.append("possibly_canceled")
    if state["status"] == "rejected" and facts.OFFLINE in aggregate.latest_by_stage:
        flags.append("rejected_after_contingency")
    if aggregate.verdict and verdicts.disputes(state["verification"], state["status"]):
        flags.append("verification_rejected")
    return flags


def _is_contradicted(state: State, aggregate: Aggregate) -> bool:
    canceled, authorized = state["canceled_at"], state["authorized_at"]
    if canceled and authorized and datetime.fromisoformat(canceled) < datetime.fromisoformat(authorized):
        return True
    # Only an NFS-e's facts carry the time of the change itself, so only their times can be compared with their stages.
    if state["kind"] != "nfse" or aggregate.best is None:
        return False
    return max(aggregate.latest_by_stage.values()) > aggregate.latest_by_stage[aggregate.best[0]]
