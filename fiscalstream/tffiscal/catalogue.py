"""The five kinds of document and the 31 event types, as data."""

from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(slots=True, frozen=True)
class Kind:
    """How one kind's result object is spelled, and what its fields mean once it is canceled."""

    name: str
    tipo: str
    prefix: str
    pdf_field: str
    model: str | None
    # On a cancellation, *DataAutorizacao and *NumeroProtocolo are the cancellation's own.
    cancellation_overwrites: bool


KINDS = {
    kind.name: kind
    for kind in (
        Kind("nfe", "NF-e", "nfe", "LinkDanfe", "55", False),
        Kind("nfce", "NFC-e", "nfe", "LinkDanfe", "65", True),
        Kind("cte", "CT-e", "cte", "LinkDacte", "57", False),
        Kind("dce", "DC-e", "dce", "LinkDace", "99", True),
        Kind("nfse", "NFS-e", "nfse", "LinkDanfse", None, False),
    )
}


class EventType(NamedTuple):
    """`result` types carry a result object; `keyed` ones an envelope that names an NF-e by access key."""

    name: str
    becomes: Literal["result", "keyed", "notice"]
    kind: str | None
    vendor_status: str | None
    meaning: str
    opt_in: bool = False


# fmt: off
EVENT_TYPES = {event.name: event for event in (
    EventType("invoice.authorized", "result", "nfe", "Autorizada", "SEFAZ authorized an NF-e"),
    EventType("invoice.rejected", "result", "nfe", "Negada", "SEFAZ rejected an NF-e"),
    EventType("invoice.canceled", "keyed", "nfe", None, "An NF-e was canceled"),
    EventType("invoice.cce.registered", "notice", "nfe", None, "A correction letter (not delivered yet)"),
    EventType("invoice.verify.completed", "keyed", "nfe", None, "The check of an NF-e has a verdict"),
    EventType("cte.authorized", "result", "cte", "Autorizada", "SEFAZ authorized a CT-e"),
    EventType("cte.rejected", "result", "cte", "Negada", "SEFAZ rejected a CT-e"),
    EventType("cte.canceled", "result", "cte", "Cancelada", "A CT-e was canceled"),
    EventType("cte.event.registered", "notice", "cte", None, "Another event of some CT-e"),
    EventType("dce.authorized", "result", "dce", "Autorizada", "SEFAZ authorized a DC-e"),
    EventType("dce.rejected", "result", "dce", "Negada", "A DC-e was rejected or could not be issued"),
    EventType("dce.canceled", "result", "dce", "Cancelada", "A DC-e was canceled"),
    EventType("dce.cancel_rejected", "result", "dce", "CancelamentoNegado", "A DC-e stays authorized"),
    EventType("nfce.authorized", "result", "nfce", "Autorizada", "SEFAZ authorized an NFC-e", True),
    EventType("nfce.rejected", "result", "nfce", "Negada", "An NFC-e was rejected", True),
    EventType("nfce.canceled", "result", "nfce", "Cancelada", "An NFC-e was canceled", True),
    EventType("nfce.cancel_rejected", "result", "nfce", "CancelamentoNegado", "An NFC-e stays valid", True),
    EventType("nfce.contingency_issued", "result", "nfce", "ContingenciaPendente", "Issued offline", True),
    EventType("nfse.authorized", "result", "nfse", "Autorizada", "An NFS-e was issued"),
    EventType("nfse.rejected", "result", "nfse", "Negada", "An NFS-e was rejected"),
    EventType("nfse.canceled", "result", "nfse", "Cancelada", "An NFS-e was canceled"),
    EventType("nfse.cancel_requested", "result", "nfse", "EmProcessoDeCancelamento", "Cancellation asked"),
    EventType("nfse.cancel_denied", "result", "nfse", "Autorizada", "An NFS-e stays authorized"),
    EventType("nfse.substituted", "result", "nfse", "Substituida", "Another NFS-e replaced this one"),
    EventType("nfse.inbound.received", "notice", "nfse", None, "A supplier issued an NFS-e to you", True),
    EventType("nfse.inbound.canceled", "notice", "nfse", None, "A supplier canceled an NFS-e", True),
    EventType("nfse.inbound.substituted", "notice", "nfse", None, "A supplier replaced an NFS-e", True),
    EventType("nfse.inbound.manifested", "notice", "nfse", None, "You answered a supplier's NFS-e", True),
    EventType("nfse.inbound.manifest_failed", "notice", "nfse", None, "That answer failed", True),
    EventType("email.sent", "notice", None, None, "A document's e-mail went out", True),
    EventType("email.failed", "notice", None, None, "A document's e-mail failed for good", True),
)}
# fmt: on

_KINDS_BY_SPELLING = {spelling: kind for kind in KINDS.values() for spelling in (kind.tipo.lower(), kind.name)}


def kind_named(spelling: object) -> Kind | None:
    """The kind that `NF-e`, `nf-e` or an e-mail event's `NFe` means."""
    return _KINDS_BY_SPELLING.get(spelling.lower()) if isinstance(spelling, str) else None


def type_of_result(kind: str, vendor_status: str, *, is_refusal: bool) -> str:
    """The event type that would have carried a result object, for one that came without it."""
    if kind == "nfse" and is_refusal:
        return "nfse.cancel_denied"
    for event in EVENT_TYPES.values():
        if event.kind == kind and (event.vendor_status or "").lower() == vendor_status:
            return event.name
    return "invoice.canceled" if (kind, vendor_status) == ("nfe", "cancelada") else f"{kind}.result"
