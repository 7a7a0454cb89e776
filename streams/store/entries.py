"""What the indexes hold of a row. A change in what this gives needs a migration that indexes the rows again."""

from dataclasses import dataclass

from fiscalstream import subjects
from fiscalstream.lifecycle import actions, attention, books, emails, facts, reports
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.fold import names_key
from fiscalstream.models import UNLISTED_STATUSES
from fiscalstream.tffiscal import access_key
from fiscalstream.tffiscal.reader import may_be_rejection
from fiscalstream.times import to_millis
from streams.store import terms
from streams.store.row import UNDONE, Row


@dataclass(slots=True)
class DocumentEntries:
    terms: str
    counted_as: tuple[str, str, str, str]  # its app, kind, status and issuer
    company: str | None  # as books.stand_in_for names it
    updated: int
    needs_attention: State | None  # the document, if so. Its other rows have a say too: see `attention_index.py`
    numbers: list[books.Entry]
    with_xml: tuple[State, ...]  # those of the document and its other keys whose XML is held
    # Of a rejected document with a file: the number that it shows. A denial's entry is not among `numbers`, yet is
    # counted with its XML.
    rejected_number: books.Entry | None


@dataclass(slots=True)
class RowEntries:
    document: DocumentEntries | None = None  # None for a merged or withdrawn one too, which no list shows
    rejection: tuple[str, books.Entry] | None = None  # with its company
    notice_terms: str = ""
    notice_issuer: str = ""  # that of its access key
    email: emails.Email | None = None
    imported_key: str = ""  # the access key that an imported result names
    voided: tuple[str, int, int, str] | None = None
    action: actions.Action | None = None


def entries_of(row: Row) -> RowEntries:
    delivery = row.delivery
    match row.type:
        case "notice":
            head, is_email = row.notice_head(), row.event_type in (emails.SENT, emails.FAILED)
            email = emails.read_email(head, delivery) if is_email else None
            issuer = access_key.issuer_in(head["access_key"]) or ""
            return RowEntries(notice_terms=terms.of_notice(head), notice_issuer=issuer, email=email)
        case "voided" if isinstance(report := reports.parse(delivery.body), reports.RangeVoided):
            return RowEntries(voided=books.entry_of_void(delivery.app, report, delivery.received_at))
        case "action":
            action = actions.taken_in(delivery)
            if isinstance(action, actions.Voided):
                voided = books.entry_of_void(delivery.app, action, delivery.received_at)
                return RowEntries(action=action, voided=voided)
            return RowEntries(action=action)
    document = row.document()
    found, is_imported = RowEntries(of_document(document) if document else None), delivery.origin == "import"
    is_worth_reading = row.type == "event" and (row.parsed_fact or is_imported or may_be_rejection(delivery.body))
    if is_worth_reading and (fact := row.fact()):
        if fact.step is facts.REJECTION and row.reason != UNDONE:
            found.rejection = rejection_in(row)
        if is_imported and fact.key and names_key(fact):
            found.imported_key = fact.key
    return found


def of_document(document: State) -> DocumentEntries | None:
    if (status := document["status"]) in UNLISTED_STATUSES:
        return None
    company = books.stand_in_for(document["app"], document["company_id"]) if document["company_id"] else None
    issuer = books.issuer_of(document)
    return DocumentEntries(
        terms.of_document(document, issuer),
        (document["app"], document["kind"], status, issuer or ""),
        company,
        to_millis(document["updated_at"]),
        document if attention.need_of(document) else None,
        books.entries_of_document(document),
        _with_xml(document) if document["files"] or document["other_keys"] else (),
        books.entry_of(document, document, books.ATTEMPT) if document["files"] and status == "rejected" else None,
    )


def _with_xml(document: State) -> tuple[State, ...]:
    keys = (document, *document["other_keys"])
    return tuple(key for key in keys if any(file["kind"] == "xml" for file in key["files"]))


def contents_of(key: State) -> tuple[str | None, ...]:
    """For a key of `with_xml`: the columns of the table `contents`, then its issuer, the issuer's name and its date."""
    issuer = access_key.issuer_in(key["access_key"])
    return key["access_key"], key["total"], key["direction"], issuer, key["issuer_name"], key["issued_at"] or ""


def rejection_in(row: Row) -> tuple[str, books.Entry] | None:
    fact, subject = row.fact(), subjects.parse(row.subject)
    if not (fact and fact.step is facts.REJECTION and isinstance(subject, subjects.DocumentSubject)):
        return None
    entry = books.entry_of_rejection(subject, fact, row.delivery.received_at)
    return entry and (books.stand_in_for(subject.app, subject.company_id), entry)
