"""The public records and the answers of the query API.

Readers are tolerant: a field, flag, status or origin that a later release adds does not fail.
"""

from datetime import datetime
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from fiscalstream.times import write_time

STATUSES = (
    "contingency_pending",
    "rejected",
    "authorized",
    "cancel_pending",
    "canceled",
    "substituted",
    "unknown",
    "merged",
    "withdrawn",
)
UNLISTED_STATUSES = ("merged", "withdrawn")
LISTED_STATUSES = tuple(status for status in STATUSES if status not in UNLISTED_STATUSES)
CLEARANCES = ("release", "hold")
FLAGS = (
    "contradiction",
    "invalid_access_key",
    "multiple_live_keys",
    "possibly_authorized",
    "possibly_canceled",
    "rejected_after_contingency",
    "test_environment",
    "unreadable_event",
    "verification_rejected",
)
ATTENTION_REASONS = (  # the most urgent first
    "offline_rejected",
    "offline_overdue",
    "voided_number_used",
    "flagged",
    "no_answer",
    "offline_pending",
    "open_rejection",
    "cancel_pending",
    "xml_missing",
    "cancel_refused",
    "email_failed",
)
Role = Literal["reader", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)

Time = Annotated[datetime, PlainSerializer(write_time, when_used="json")]
Status = Annotated[str, Field(description=f"One of {', '.join(STATUSES)}.")]
KindName = Annotated[str, Field(description="One of nfe, nfce, cte, dce, nfse.")]
Flags = Annotated[list[str], Field(description=f"Any of {', '.join(FLAGS)}.")]
Origin = Annotated[
    str,
    Field(description="webhook; import; archive, for an XML or PDF file or an undone import; rules, for an upgrade."),
]
Amount = Annotated[str | None, Field(examples=["1234.50"])]
_EXPIRES = "TF Fiscal's link, which expires after seven days by default. /v1/{} serves the archived file."
PdfUrl = Annotated[str | None, Field(repr=False, description=_EXPIRES.format("pdf"))]
XmlUrl = Annotated[str | None, Field(repr=False, description=_EXPIRES.format("xml"))]
Item = TypeVar("Item")


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Reason(Record):
    code: str | None
    message: str | None


class File(Record):
    """A file in the archive."""

    kind: str
    """xml, pdf or event."""
    sha256: str
    size: int
    """In bytes."""
    signature: str | None = None
    """intact, broken or unsigned. Null for a PDF."""
    proves: str | None = None
    """authorized, denied, canceled, substituted or corrected. Null for a PDF, and for an XML with no protocol."""
    event_type: str | None = None
    """Of an event, such as 110111."""
    sequence: int | None = None
    """Of an event, among those of its type."""


class XmlMissing(Record):
    """The archiver has tried to download the XML, and the archive holds none."""

    why: str
    """The latest cause, such as forbidden, host_not_allowed or bad_signature."""
    since: Time
    due_at: Time
    """When it needs attention: at once for a refusal that will not pass, and otherwise after an hour."""


class OtherKey(Record):
    """An access key, other than the one shown, under which the same id used up a number."""

    access_key: str
    number: str | None
    series: str | None
    status: Status
    flags: Flags = []
    """Those of this key alone."""
    issued_at: Time | None = None
    authorized_at: Time | None = None
    authorization_protocol: str | None = None
    canceled_at: Time | None = None
    cancellation_protocol: str | None = None
    substituted_by: str | None = None
    pdf_url: PdfUrl = None
    xml_url: XmlUrl = None
    digest: str | None = None
    total: Amount = None
    taxes: dict[str, str] | None = None
    direction: Literal["entry", "exit"] | None = None
    issuer_name: str | None = None
    files: list[File] = []
    xml_missing: XmlMissing | None = None
    tried_links: list[str] = []


class KeyStatus(Record):
    """The status of one access key, whether its document shows it, has replaced it or only had it rejected."""

    access_key: str
    status: Status
    clearance: Literal["release", "hold"]
    """Whether goods may leave under this key."""
    flags: Flags
    number: str | None
    series: str | None
    subject: str
    """The document that holds the key. Of several, the one that gives the most cautious answer."""


class Verification(Record):
    """TF Fiscal's check of an NF-e at SEFAZ."""

    verdict: str
    """validated, rejected or error."""
    sefaz_status: str | None
    code: str | None
    message: str | None
    reason: str | None
    protocol: str | None
    authorized_at: Time | None
    events: list[Any]
    verified_at: Time | None


class Document(Record):
    """The state of one fiscal document."""

    subject: str
    """app/kind/company/id, or app/kind/access key for a key-only document. Segments are percent-encoded."""
    app: str
    kind: KindName
    company_id: str | None
    id: str | None
    """The id that the company gave when it issued the document."""
    version: int
    """Counts the subject's records from 1."""
    updated_at: Time
    status_since: Time
    status: Status
    clearance: Literal["release", "hold"]
    """Whether the goods may leave."""
    flags: Flags
    reason: Reason | None
    """The latest rejection's, while the status is rejected."""
    access_key: str | None
    number: str | None
    series: str | None
    issuer_tax_id: str | None
    """A CNPJ, or a CPF after three zeros, from the access key or else the DPS id."""
    month: str | None
    """YYYY-MM, the issuer's own month."""
    issued_at: Time | None
    authorized_at: Time | None
    authorization_protocol: str | None
    canceled_at: Time | None
    cancellation_protocol: str | None
    cancel_refusal: Reason | None
    """The latest refused cancellation, while the status is authorized."""
    substituted_by: str | None
    """The access key of the NFS-e that replaced this one."""
    merged_into: str | None
    """The subject that took over this key-only document."""
    verification: Verification | None
    other_keys: list[OtherKey]
    pdf_url: PdfUrl
    xml_url: XmlUrl
    qr_code: str | None = Field(repr=False)
    digest: str | None
    dps_id: str | None
    platform_id: str | None
    total: Amount = None
    """From the XML, like the next three. They are null until the archive holds it."""
    taxes: dict[str, str] | None = None
    """Those of icms, icms_st, ipi, pis, cofins, iss, ibs and cbs that the XML states, as decimal strings."""
    direction: Literal["entry", "exit"] | None = None
    """An entry brings goods in, as on a return."""
    issuer_name: str | None = None
    files: list[File] = []
    """What the archive holds of this key: at most one XML and one PDF, and then its events."""
    xml_missing: XmlMissing | None = None
    tried_links: list[str] = []
    """Any of xml, pdf: the links shown that the archiver has finished with, whether or not they gave a file."""


class Cause(Record):
    event_id: str
    event_type: str
    origin: Origin


class Change(Record):
    """One new version of a document."""

    previous_status: Status | None
    changed: list[str]
    """The fields that differ from the version before, except version, updated_at and status_since."""
    cause: Cause
    document: Document


class Notice(Record):
    """An event that changes none of the company's documents."""

    app: str
    event_id: str
    event_type: str
    received_at: Time
    kind: KindName | None
    document_id: str | None
    access_key: str | None
    payload: Any = Field(repr=False)
    """The vendor's data, or its whole body where it has no envelope."""


class CloudEvent(Record):
    specversion: Literal["1.0"]
    id: str
    source: str
    subject: str
    time: Time
    """When the causing delivery was received."""


class StatusEvent(CloudEvent):
    """A record of the status topic."""

    type: Literal["fiscalstream.status.changed", "fiscalstream.document.updated"]
    data: Change


class NoticeEvent(CloudEvent):
    """A record of the notices topic."""

    type: Literal["fiscalstream.notice"]
    data: Notice


class HistoryEntry(Record):
    event_id: str
    event_type: str
    received_at: Time
    origin: Origin
    payload: Any = Field(repr=False)
    version: int | None
    """The version that the event caused, or null if it changed nothing."""
    occurred_at: Time | None
    """The time by which the event is ordered among the document's others."""
    status: Status | None = None
    """The document's status in that version."""


class DeadLetter(Record):
    """An authentic delivery that could not be used."""

    id: str
    """The SHA-256 of its body."""
    app: str
    event_id: str | None
    event_type: str | None
    reason: str
    received_at: Time
    key: str
    """Its Kafka key."""
    partition: int
    offset: int
    """With partition, its position in the deliveries topic."""
    body_bytes: int
    body_start: str = Field(repr=False)
    """The first 2,048 bytes of its body."""
    subjects: list[str] = []
    """The documents that its body names, which it holds."""


class FailedEmail(Record):
    event_id: str
    recipients: list[str] = Field(repr=False)
    reason: str | None = Field(repr=False)


class AttentionItem(Record):
    subject: str
    """What a dismissal names: the document's subject, or for a failed e-mail its notice's."""
    why: Annotated[str, Field(description=f"One of {', '.join(ATTENTION_REASONS)}.")]
    since: Time
    """When the matter arose, by TF Fiscal's dates."""
    due: Time | None = None
    """By when to act, where the law or our advice gives a time."""
    document: Document | None
    """Null for no_answer. For an e-mail about a document that never came, a blank one whose version is 0."""
    email: FailedEmail | None = None
    """Only for email_failed."""


class Action(Record):
    """Something that a person or a program has settled."""

    id: str
    app: str
    by: str
    """The name of the token."""
    at: Time
    note: str | None
    undone_by: str | None = None
    undone_at: Time | None = None


class Dismissal(Action):
    subject: str | None
    """Of the attention entry. Null for a dead letter."""
    why: str | None
    """The entry's reason at the time, or the dead letter's."""
    dead_letter: str | None


class Void(Action):
    """A range of numbers that SEFAZ has voided."""

    issuer_tax_id: str
    kind: KindName
    state: str
    series: str
    first: int
    last: int
    protocol: str


class Expectation(Action):
    """A document that was submitted to TF Fiscal, and so must get a result."""

    subject: str
    """The document's, which ends in its company and its own id."""
    submitted_at: Time


class Book(Record):
    """A month of one issuer's series."""

    app: str
    issuer_tax_id: str | None
    """Null for documents with no key, when their company has no known issuer or several."""
    company_id: str | None
    """Only where the issuer is null."""
    kind: KindName
    state: str | None
    """Such as SP. One CPF numbers its notes apart in each state."""
    series: str | None
    first: int | None
    last: int | None
    """With first, the range of the numbers used in the month."""
    counts: dict[str, int]
    """Access keys that used up a number, by status."""
    gaps: list[tuple[int, int]]
    """Ranges of this month's numbers that nothing used. Voiding sends no webhook: record or import it."""
    doubtful: list[tuple[int, int]]
    """Ranges of numbers that were rejected because SEFAZ may hold them already. Look them up; never void them."""
    voided: list[tuple[int, int]] = []
    """Ranges of unused numbers that an action or an imported XML says are voided."""


class ImportBatch(Record):
    """What `fiscalstream import` brought under one name."""

    app: str
    batch: str
    imported_at: Time
    """Of its latest run."""
    records: int
    """That this run brought, less notices and what a webhook had brought under the same event id."""
    is_undone: bool


class KnownKey(Record):
    """An access key that some document has."""

    access_key: str
    has_id: bool
    """Whether one of them has an id, and so is not key-only."""
    files: list[File]


class LastEvent(Record):
    app: str
    event_type: str
    received_at: Time


class HourlyCount(Record):
    app: str
    hour: Time
    events: int


class DocumentCount(Record):
    app: str
    kind: KindName
    status: Status
    documents: int


class Feed(Record):
    """Whether TF Fiscal is still sending events, and whether the workers keep up."""

    last_events: list[LastEvent]
    """When the last new event came by webhook, per app and event type."""
    lag: int
    """Records of the deliveries topic that the workers have yet to process."""
    hourly: list[HourlyCount]
    """New events by webhook in each of the last 24 hours."""
    documents: list[DocumentCount]
    notices: int
    dead_letters: int


class Token(Record):
    """What a token may do. The token itself is stored nowhere."""

    name: str
    role: Role
    """A reader reads, an operator also acts, and an admin also manages tokens."""
    issuer_tax_ids: list[str]
    """The only issuers that it sees. Empty for all."""
    app: str | None
    """The only app that it sees. Null for all."""
    expires_at: Time | None
    created_at: Time
    created_by: str
    """The name of the token that made it."""


class NewToken(Token):
    token: str = Field(repr=False)
    """The secret, which is given only this once."""


class Page(Record, Generic[Item]):
    items: list[Item]
    next: str | None
    """The cursor of the next page. A page may be short and still have one."""


class ChangePage(Record):
    items: list[StatusEvent]
    """Empty only when the wait has passed with nothing to give."""
    next: str
    """The cursor of the next page. It works on any worker, and never expires."""


class Problem(Record):
    """An error, after RFC 9457."""

    type: str
    title: str
    status: int
    detail: str
