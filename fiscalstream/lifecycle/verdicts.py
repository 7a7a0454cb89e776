"""What TF Fiscal's check of an NF-e at SEFAZ proves. A `verification` is that field of a document, or None."""

from datetime import datetime
from typing import Any

from fiscalstream.lifecycle.facts import Fact, Order

Verification = dict[str, Any] | None


def weight(fact: Fact) -> tuple[bool, datetime, bool, Order]:
    """A platform error judges nothing; otherwise the latest verdict counts, and a rejection wins a tie."""
    verdict = (fact.verification or {})["verdict"]
    return verdict != "error", fact.order[0], verdict == "rejected", fact.order


def is_validated(verification: Verification) -> bool:
    return verification is not None and verification["verdict"] == "validated"


def proves_issue(verification: Verification) -> bool:
    """Whether SEFAZ holds the key, so that its number is used."""
    return is_validated(verification) or _sefaz_status(verification) in ("autorizada", "cancelada", "denegada")


def is_not_found(verification: Verification) -> bool:
    return _sefaz_status(verification) == "naoencontrada"


def disputes(verification: Verification, status: str) -> bool:
    """Whether the check failed the note for a reason that its status does not show already."""
    if verification is None or verification["verdict"] != "rejected":
        return False
    return (status, _sefaz_status(verification)) not in (("canceled", "cancelada"), ("rejected", "naoencontrada"))


def _sefaz_status(verification: Verification) -> str:
    if verification is None or verification["verdict"] == "error":
        return ""
    return str(verification["sefaz_status"] or "").lower()
