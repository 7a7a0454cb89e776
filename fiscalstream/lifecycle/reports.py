"""Reports: what the archiver and `import` tell the workers, as bodies in the deliveries topic.

These shapes are a stored format. None holds a download link or anything about a buyer.
`fiscalstream.archive.reports` builds them.
"""

from hashlib import sha256
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from fiscalstream import limits, subjects
from fiscalstream.delivery import Delivery
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.tffiscal.values import UnreadableError, Why

ORIGIN = "archive"  # the ingress gives every delivery the origin `webhook`, so no sender can forge a report
BATCH_MARK = "batch:"  # before a batch's name, in the delivery id of each of its records
BATCH_NAME = r"^[A-Za-z0-9._-]{1,64}$"

Text = Annotated[str, Field(min_length=1, max_length=limits.ID_CHARS)]
Key = Annotated[str, Field(pattern=r"^([0-9A-Z]{44}|[0-9A-Z]{50})$")]
TaxId = Annotated[str, Field(pattern=r"^[0-9A-Z]{14}$")]
Hash = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Number = Annotated[int, Field(ge=0, lt=10**18)]
KindName = Annotated[str, Field(pattern=f"^({'|'.join(KINDS)})$")]
Signature = Literal["intact", "broken", "unsigned"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Contents(_Part):
    """What a note's XML says."""

    status: Literal["authorized", "denied", "canceled"] | None  # what its protocol proves, if it has one
    signature: Signature
    is_test: bool  # a file of the test environment, in a production app
    total: Text | None
    taxes: dict[str, Text]
    direction: Literal["entry", "exit"]
    issuer_name: Text | None


class _Report(_Part):
    # A worker from before reports keeps an unknown version as a dead letter, which can be replayed after its upgrade.
    version: Literal["archive-1"] = "archive-1"


class _OfLink(_Report):
    subject: str
    access_key: Key
    file: Literal["xml", "pdf"]
    link: Text  # see `fingerprint`


class FileHeld(_OfLink):
    type: Literal["file_held"] = "file_held"
    sha256: Hash
    size: Number
    contents: Contents | None  # None for a PDF


class FileRefused(_OfLink):
    type: Literal["file_refused"] = "file_refused"
    why: Text
    is_final: bool  # trying this link again would not help


class _OfKey(_Report):
    kind: KindName
    access_key: Key
    sha256: Hash
    size: Number
    protocol: Text | None
    at: Text | None  # when the tax authority gave that protocol
    is_known: bool = False  # a document with an id has this key, and will claim it


class NoteImported(_OfKey):
    type: Literal["note_imported"] = "note_imported"
    contents: Contents
    issued_at: Text | None
    series: Text | None


class EventImported(_OfKey):
    type: Literal["event_imported"] = "event_imported"
    effect: Literal["canceled", "substituted", "corrected"]
    event_type: Text
    sequence: Number
    substituted_by: Text | None
    signature: Signature
    is_test: bool


class RangeVoided(_Report):
    type: Literal["range_voided"] = "range_voided"
    kind: KindName
    issuer_tax_id: TaxId
    state: Annotated[str, Field(pattern=r"^[A-Z]{2}$")] | None
    series: Text
    first: Number
    last: Number
    year: Number | None
    protocol: Text | None
    at: Text | None
    sha256: Hash
    size: Number
    signature: Signature
    is_test: bool


class IssuerNamed(_Report):
    """The user says that this issuer is the company itself."""

    type: Literal["issuer_named"] = "issuer_named"
    issuer_tax_id: TaxId


class BatchUndone(_Report):
    """Takes back every record of the batch that was not imported later than this was received."""

    type: Literal["batch_undone"] = "batch_undone"
    batch: Annotated[str, Field(pattern=BATCH_NAME)]


KeyReport = FileHeld | FileRefused | NoteImported | EventImported
Report = KeyReport | RangeVoided | IssuerNamed | BatchUndone
_ANY: TypeAdapter[Report] = TypeAdapter(
    Annotated[Report, Field(discriminator="type")], config=ConfigDict(defer_build=True)
)


def parse(body: bytes) -> Report:
    """Raises UnreadableError for a later release's report, or for what is none."""
    try:
        return _ANY.validate_json(body)
    except ValidationError:
        raise UnreadableError(Why.UNSUPPORTED_VERSION) from None


def key_of(app: str, report: Report) -> str:
    """Its Kafka key."""
    match report:
        case FileHeld() | FileRefused():
            subject = subjects.parse(report.subject)
            if not (isinstance(subject, subjects.DocumentSubject) and subject.app == app):
                raise UnreadableError(Why.MISSING_ID)
            return subjects.join(*subject)
        case NoteImported() | EventImported():
            return subjects.of_key(app, report.access_key, report.kind)
        case RangeVoided():
            return subjects.join(app, f"voided-{report.issuer_tax_id}-{report.kind}-{report.series}-{report.first}")
        case IssuerNamed():
            return subjects.join(app, f"issuer-{report.issuer_tax_id}")
        case BatchUndone():
            return undo_key(app, report.batch)


def undo_key(app: str, batch: str) -> str:
    return subjects.join(app, f"undone-{batch}")


def batch_of(delivery: Delivery) -> str:
    """The name of the import that wrote it. Empty for all else, and for imports from before there were batches."""
    if delivery.origin == "webhook" or not delivery.delivery_id.startswith(BATCH_MARK):
        return ""
    return delivery.delivery_id.removeprefix(BATCH_MARK)


def fingerprint(url: str, status: str) -> str:
    """Names a link without giving it away. One link may give another file once its key has another status."""
    return sha256(f"{status} {url}".encode()).hexdigest()[:16]
