"""From the tally of the key shown to the fields, flags and clearance of the public document."""

from datetime import datetime
from typing import Any

from fiscalstream.lifecycle import facts
from fiscalstream.lifecycle.tally import Tally
from fiscalstream.times import SAO_PAULO
from fiscalstream.vendor import access_key

State = dict[str, Any]

# Every field of a document, in the order in which it is published.
BLANK: State = dict.fromkeys(
    """subject app kind company_id id version updated_at status_since status clearance flags reason
    access_key number series issuer_tax_id month issued_at authorized_at authorization_protocol
    canceled_at cancellation_protocol cancel_refusal substituted_by merged_into verification other_keys
    pdf_url xml_url qr_code digest dps_id platform_id""".split()  # noqa: SIM905
)
_RELEASED = {"authorized", "contingency_pending"}


def describe(blank: State, status: str, key: str | None, tally: Tally, flags: list[str]) -> State:
    """`blank` holds the document's names, `key` is well-formed, and `flags` are those of all its keys."""
    state = blank | tally.fields()
    state["status"] = status
    if key:
        state["access_key"] = key
        state["issuer_tax_id"], state["month"] = access_key.issuer_and_month(key)
    if state["month"] is None and state["issued_at"]:
        state["month"] = datetime.fromisoformat(state["issued_at"]).astimezone(SAO_PAULO).isoformat()[:7]
    if status != "authorized":
        state["cancel_refusal"] = None
    elif tally.refused and state["cancel_refusal"] is None:
        state["cancel_refusal"] = {"code": None, "message": None}
    if tally.verdict:
        state["verification"] = tally.verdict.verification
    state["flags"] = flags = sorted(flags + _flags(state, key, tally))
    state["clearance"] = "release" if status in _RELEASED and not flags else "hold"
    state["other_keys"] = []
    return state


def _flags(state: State, key: str | None, tally: Tally) -> list[str]:
    flags = []
    if _is_contradicted(state, tally):
        flags.append("contradiction")
    if (len(key) == 44 and access_key.check_digit(key[:43]) != key[43]) if key else state["access_key"]:
        flags.append("invalid_access_key")
    if tally.possibly_canceled and state["status"] == "authorized":
        flags.append("possibly_canceled")
    if state["status"] == "rejected" and facts.OFFLINE in tally.latest_by_stage:
        flags.append("rejected_after_contingency")
    if state["verification"] and state["verification"]["verdict"] == "rejected":
        flags.append("verification_rejected")
    return flags


def _is_contradicted(state: State, tally: Tally) -> bool:
    canceled, authorized = state["canceled_at"], state["authorized_at"]
    if canceled and authorized and datetime.fromisoformat(canceled) < datetime.fromisoformat(authorized):
        return True
    # Only an NFS-e's facts carry the time of the change itself, so only theirs can be held against a stage.
    if state["kind"] != "nfse" or tally.best is None:
        return False
    return max(tally.latest_by_stage.values()) > tally.latest_by_stage[tally.best[0]]
