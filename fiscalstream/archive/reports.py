"""Telling the workers about files. Each builder gives a delivery, to be written with `Publisher.publish`.

Store a file before you report it. A report may be sent any number of times, and in any order with the others.
"""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Literal, NamedTuple

from fiscalstream import limits
from fiscalstream.archive.storage import StoredFile
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError
from fiscalstream.lifecycle import reports
from fiscalstream.models import Document, OtherKey
from fiscalstream.tffiscal.access_key import is_well_formed
from fiscalstream.times import from_millis, write_time
from fiscalstream.xmlfiles import Event, Note, VoidedRange


class Link(NamedTuple):
    """A download that a document still waits for."""

    app: str
    subject: str
    access_key: str
    kind: Literal["xml", "pdf"]
    url: str
    digest: str | None
    fingerprint: str  # another one means another download, even from the same URL


def links_to_try(document: Document) -> Iterator[Link]:
    """Of every well-formed key of the document. A link leaves once its file or a final refusal has been reported."""
    holders: list[Document | OtherKey] = [document, *document.other_keys]
    for holder in holders:
        key = holder.access_key
        if not (key and is_well_formed(document.kind, key)):
            continue
        urls: dict[Literal["xml", "pdf"], str | None] = {"xml": holder.xml_url, "pdf": holder.pdf_url}
        for kind, url in urls.items():
            if url and kind not in holder.tried_links:
                fingerprint = reports.fingerprint(url, holder.status)
                yield Link(document.app, document.subject, key, kind, url, holder.digest, fingerprint)


def file_held(link: Link, file_hash: str, size: int, note: Note | None = None, *, is_test_app: bool) -> Delivery:
    """`note` is what an XML holds, with or without a protocol, and None for a PDF."""
    report = reports.FileHeld(
        subject=link.subject,
        access_key=link.access_key,
        file=link.kind,
        link=link.fingerprint,
        sha256=file_hash,
        size=size,
        contents=_contents(note, is_test_app) if note else None,
    )
    return _delivery(link.app, report, _now())


def file_refused(link: Link, why: str, *, is_final: bool) -> Delivery:
    """A final refusal of an XML needs attention at once, like `host_not_allowed`. Any other does after an hour."""
    report = reports.FileRefused(
        subject=link.subject,
        access_key=link.access_key,
        file=link.kind,
        link=link.fingerprint,
        why=why,
        is_final=is_final,
    )
    return _delivery(link.app, report, _now())


def _now() -> str:
    return from_millis(int(time.time() * 1000))


@dataclass(frozen=True)
class Batch:
    """One run of `import`. Runs may share a name, and `undone` then takes back all of them up to that moment.

    A record that several batches brought counts until each of them is undone.
    """

    app: str
    name: str
    is_test_app: bool = False
    started_at: str = field(default_factory=_now)

    def __post_init__(self) -> None:
        if not re.fullmatch(reports.BATCH_NAME, self.name):
            raise BadRequestError("that is not the name of a batch: use the one that the import printed")

    def including(self, delivery: Delivery) -> Delivery:
        """A result or an envelope from a JSON file, as part of this batch."""
        origin = reports.ORIGIN if delivery.origin == reports.ORIGIN else "import"
        return delivery._replace(origin=origin, delivery_id=reports.BATCH_MARK + self.name, received_at=self.started_at)

    def note(self, note: Note, file_hash: str, size: int, *, is_known: bool = False) -> Delivery:
        """`is_known` says that a document with an id has the key. No key-only one is then published meanwhile."""
        report = reports.NoteImported(
            kind=note.kind,
            access_key=note.access_key,
            sha256=file_hash,
            size=size,
            protocol=_text(note.protocol),
            at=_time(note.authorized_at),
            is_known=is_known,
            contents=_contents(note, self.is_test_app),
            issued_at=_time(note.issued_at),
            series=_text(note.series),
        )
        return self._of(report)

    def event(self, event: Event, file_hash: str, size: int, *, is_known: bool = False) -> Delivery:
        report = reports.EventImported(
            kind=event.kind,
            access_key=event.access_key,
            sha256=file_hash,
            size=size,
            protocol=_text(event.protocol),
            at=_time(event.registered_at),
            is_known=is_known,
            effect=event.effect,
            event_type=event.type,
            sequence=event.sequence,
            substituted_by=_text(event.substituted_by),
            signature=event.signature,
            is_test=event.is_test and not self.is_test_app,
        )
        return self._of(report)

    def voided(self, voided: VoidedRange, file_hash: str, size: int) -> Delivery:
        report = reports.RangeVoided(
            kind=voided.kind,
            issuer_tax_id=voided.issuer_tax_id,
            state=voided.state,
            series=voided.series,
            first=voided.first,
            last=voided.last,
            year=voided.year,
            protocol=_text(voided.protocol),
            at=_time(voided.voided_at),
            sha256=file_hash,
            size=size,
            signature=voided.signature,
            is_test=voided.is_test and not self.is_test_app,
        )
        return self._of(report)

    def issuer(self, tax_id: str) -> Delivery:
        """Puts this issuer's imported notes in the books, whichever batch brings them, until this one is undone."""
        return self._of(reports.IssuerNamed(issuer_tax_id=tax_id))

    def undone(self) -> Delivery:
        """This one record takes the whole batch back: the workers find the rest. The files stay in the archive."""
        return _delivery(self.app, reports.BatchUndone(batch=self.name), self.started_at)

    def _of(self, report: reports.Report) -> Delivery:
        return self.including(_delivery(self.app, report, self.started_at))


def file_in(delivery: Delivery) -> StoredFile | None:
    """The file that a record of the deliveries topic says is in the archive. Raises UnreadableError like a worker."""
    match reports.parse(delivery.body) if delivery.origin == reports.ORIGIN else None:
        case reports.FileHeld(file=kind, access_key=key, sha256=file_hash):
            return StoredFile(kind, key, file_hash)
        case reports.NoteImported(access_key=key, sha256=file_hash):
            return StoredFile("xml", key, file_hash)
        case reports.EventImported(access_key=key, sha256=file_hash):
            return StoredFile("event", key, file_hash)
        case reports.RangeVoided(issuer_tax_id=issuer, sha256=file_hash):
            return StoredFile("void", issuer, file_hash)
    return None


def _delivery(app: str, report: reports.Report, now: str) -> Delivery:
    event_id = sha256(report.model_dump_json(exclude={"is_known"}).encode()).hexdigest()[:20]
    body = report.model_dump_json().encode()
    return Delivery(body, app, f"fiscalstream.{report.type}", event_id, origin=reports.ORIGIN, received_at=now)


def _contents(note: Note, is_test_app: bool) -> reports.Contents:
    return reports.Contents(
        status=note.status,
        signature=note.signature,
        is_test=note.is_test and not is_test_app,
        total=note.total,
        taxes=note.taxes,
        direction="entry" if note.is_entry else "exit",
        issuer_name=_text(note.issuer_name),
    )


def _text(value: str | None) -> str | None:
    """Like a webhook's, an optional value that is empty or past the limit is left out."""
    return value if value and len(value) <= limits.ID_CHARS else None


def _time(moment: datetime | None) -> str | None:
    return write_time(moment) if moment else None
