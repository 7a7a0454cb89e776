"""What the indexes hold of a row. A change in what this gives needs a migration that indexes the rows again."""

from typing import NamedTuple

from fiscalstream import subjects
from fiscalstream.lifecycle import attention, books, facts, reports
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.fold import names_key
from fiscalstream.tffiscal.reader import may_be_rejection, stored_fact
from fiscalstream.times import to_millis
from streams.store import terms
from streams.store.row import UNDONE, Row


class DocumentEntries(NamedTuple):
    terms: str
    app: str
    kind: str
    status: str
    company: str | None  # as books.stand_in_for names it
    updated: int
    attention: tuple[object, ...] | None  # the table's columns after `seq`
    numbers: list[books.Entry]


class RowEntries(NamedTuple):
    document: DocumentEntries | None = None  # None for a merged or withdrawn one too, which no list shows
    rejection: tuple[str, books.Entry] | None = None  # with its company
    notice_terms: str = ""
    imported_key: str = ""  # the access key that an imported result names
    voided: tuple[str, int, int, str] | None = None


def entries_of(row: Row) -> RowEntries:
    if row.type == "notice":
        return RowEntries(notice_terms=terms.of_notice(row.notice_head()))
    delivery, document = row.delivery, row.document()
    if row.type == "voided" and isinstance(report := reports.parse(delivery.body), reports.RangeVoided):
        return RowEntries(voided=books.entry_of_void(delivery.app, report, delivery.received_at))
    is_worth_reading = row.type == "event" and may_be_rejection(delivery.body) and row.reason != UNDONE
    found = RowEntries(of_document(document) if document else None, rejection_in(row) if is_worth_reading else None)
    fact = stored_fact(delivery) if delivery.origin == "import" and row.type == "event" else None
    return found._replace(imported_key=fact.key) if fact and fact.key and names_key(fact) else found


def of_document(document: State) -> DocumentEntries | None:
    if document["status"] in ("merged", "withdrawn"):
        return None
    company = books.stand_in_for(document["app"], document["company_id"]) if document["company_id"] else None
    issuer = document["issuer_tax_id"] or company
    return DocumentEntries(
        terms.of_document(document, issuer),
        document["app"],
        document["kind"],
        document["status"],
        company,
        to_millis(document["updated_at"]),
        _attention(document, issuer),
        books.entries_of_document(document),
    )


def _attention(document: State, issuer: str | None) -> tuple[object, ...] | None:
    need = attention.need_of(document)
    if need is None:
        return None
    numbered: tuple[object, ...] = None, None, None
    entry = books.entry_of(document, document, books.ATTEMPT) if need.is_rejection else None
    if entry and entry.number != books.NO_NUMBER:
        numbered = entry.book, entry.number, document["issued_at"] and to_millis(document["issued_at"])
    xml_due = need.xml_due and to_millis(need.xml_due)
    return to_millis(need.since), need.why, need.is_offline, document["app"], issuer, *numbered, xml_due


def rejection_in(row: Row) -> tuple[str, books.Entry] | None:
    fact, subject = stored_fact(row.delivery), subjects.parse(row.subject)
    if not (fact and fact.step is facts.REJECTION and isinstance(subject, subjects.DocumentSubject)):
        return None
    entry = books.entry_of_rejection(subject, fact, row.delivery.received_at)
    return entry and (books.stand_in_for(subject.app, subject.company_id), entry)
