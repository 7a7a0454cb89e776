"""What a file can hold. Times are in UTC, amounts are strings with two decimals, and None is absent or unreadable."""

from datetime import datetime
from typing import Literal, NamedTuple

# `intact` says that the signed part is as the file's own certificate signed it. Who issued that certificate is
# not checked, and no signature covers the protocol.
Signature = Literal["intact", "broken", "unsigned"]

TAXES = ("icms", "icms_st", "ipi", "pis", "cofins", "iss", "ibs", "cbs")

CAUSES = {
    "not_xml": "not XML",
    "other_xml": "XML that holds no note, event or voided range",
    "mdfe": "an MDF-e, which Fiscalstream does not follow",
    "other_kind": "a kind that Fiscalstream does not follow, such as CT-e OS, CF-e or NFCom",
    "municipal_nfse": "an NFS-e in a municipal layout, which has no access key",
    "bad_key": "an access key that is malformed, or of another kind of document",
    "bad_range": "a voided range whose issuer, model, series or numbers are unreadable",
    "no_protocol": "a note with no protocol of authorization",
    "protocol_of_another_key": "the protocol beside it is another document's",
    "protocol_only": "a protocol without its note",
    "request": "a request, without the tax authority's answer",
    "refused": "the tax authority refused it",
    "other_event": "an event that neither cancels nor corrects",
}


class Note(NamedTuple):
    kind: str
    access_key: str
    # What its protocol proves. A denied note uses up its number. None only inside a `Skipped`.
    status: Literal["authorized", "denied", "canceled"] | None
    code: str | None  # the protocol's cStat
    protocol: str | None
    authorized_at: datetime | None  # or denied
    is_test: bool
    issued_at: datetime | None
    number: str | None  # without leading zeros, like the series
    series: str | None
    issuer_tax_id: str  # in 14 characters
    issuer_name: str | None
    total: str | None
    taxes: dict[str, str]  # those of TAXES that the file states
    is_entry: bool  # goods come in, as on a return
    digest: str | None  # the signature's DigestValue, or else the protocol's digVal
    signature: Signature


class Event(NamedTuple):
    """One that the tax authority has registered."""

    kind: str  # of its note
    access_key: str
    effect: Literal["canceled", "substituted", "corrected"]
    type: str  # six digits, such as 110111
    sequence: int
    protocol: str | None  # its own, not the authorization's
    registered_at: datetime | None
    substituted_by: str | None  # the access key of the NFS-e that replaces this one
    is_test: bool
    signature: Signature


class VoidedRange(NamedTuple):
    """Numbers that the tax authority has accepted will never be used (inutilização)."""

    kind: str  # nfe or nfce
    issuer_tax_id: str
    state: str | None  # such as SP
    series: str
    first: int
    last: int
    year: int | None  # such as 2026
    protocol: str | None
    voided_at: datetime | None
    is_test: bool
    signature: Signature


class Skipped(NamedTuple):
    """Something that proves nothing."""

    cause: str  # one of CAUSES
    note: Note | None = None  # if it is a note that lacks only a good protocol
