"""The rules of the books: which book and month a number is in, and whether it is used, doubtful or a gap.

A book is one issuer's series of one kind, in one state. Documents and rejections give entries, and
`blocks.py` sums a month up from the entries of its book.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Self

from fiscalstream import subjects
from fiscalstream.lifecycle import codes, facts, verdicts
from fiscalstream.lifecycle.actions import Voided
from fiscalstream.lifecycle.codes import Meaning
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fields import State, is_denied
from fiscalstream.lifecycle.reports import RangeVoided
from fiscalstream.models import STATUSES
from fiscalstream.subjects import DocumentSubject
from fiscalstream.tffiscal import access_key
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.times import month_in_sao_paulo, read_time

NO_NUMBER = -1
COMPANY_MARK = "?"
BY_EVENTS, IMPORTED = 1, 2  # how a key-only document is known
# An entry's standing is its key's status where the key used up its number, and otherwise one of these.
ATTEMPT = "attempt"  # rejected
DOUBTFUL = "doubtful"  # rejected because SEFAZ may hold the number
NOT_FOUND = "not_found"  # a check has settled that SEFAZ does not hold this key
DENIED = "denied"  # rejected in the one way that uses up the number
TEST = "test"  # a note of the test environment. It links an issuer to a company, but counts in no book
UNUSED = (ATTEMPT, DOUBTFUL, NOT_FOUND)
_STANDING_OF: dict[Meaning | None, str] = {
    Meaning.KEY_EXISTS: DOUBTFUL,
    Meaning.NUMBER_EXISTS: DOUBTFUL,
    Meaning.DENIED: DENIED,
}
_FURTHEST_LAST = (DENIED, *STATUSES)
_KIND_OF_MODEL = {kind.model: kind.name for kind in KINDS.values()}


class BookId(NamedTuple):
    app: str
    issuer: str  # a tax id, or else what `stand_in_for` gives
    kind: str
    state: str
    series: str

    @property
    def name(self) -> str:
        """The stored name, which sorts as books are listed. The series comes last, since it is free text."""
        return f"{subjects.join(self.app)}/{self.issuer}/{self.kind}/{self.state}/{self.series:>5}"

    @classmethod
    def named(cls, name: str) -> Self:
        app, issuer, kind, state, series = name.split("/", 4)
        return cls(subjects.split(app)[0], issuer, kind, state, series.lstrip())

    @property
    def company_id(self) -> str | None:
        """Only where the issuer is unknown."""
        return subjects.split(self.issuer.partition(":")[2])[0] if self.issuer.startswith(COMPANY_MARK) else None

    @property
    def has_gaps(self) -> bool:
        """A municipality numbers NFS-e, and a book with no issuer may hold the numbers of several."""
        return self.kind != "nfse" and self.company_id is None


class Entry(NamedTuple):
    book: str
    number: int
    key: str  # empty where there is no well-formed one
    month: str
    standing: str
    key_only: int  # 0 for a document with an id


@lru_cache(maxsize=4096)
def stand_in_for(app: str, company_id: str) -> str:
    """What takes the issuer's place in a document that names none, until a query finds its company's issuer."""
    return f"{COMPANY_MARK}{subjects.join(app)}:{subjects.join(company_id)}"


def issuer_of(document: State) -> str | None:
    """The tax id that it names, or else its company, if it has one."""
    company = document["company_id"]
    return document["issuer_tax_id"] or (stand_in_for(document["app"], company) if company else None)


def app_of(stand_in: str) -> str:
    return subjects.split(stand_in.removeprefix(COMPANY_MARK).partition(":")[0])[0]


def entries_of_document(document: State) -> list[Entry]:
    """One for each key that used up a number. A rejection has its own entry, whatever the document shows later."""
    entries = []
    for other in document["other_keys"]:
        entries.append(entry_of(document, other, other["status"]))
    status, flags, verification = document["status"], document["flags"], document["verification"]
    was_issued = status not in ("rejected", "unknown") or "rejected_after_contingency" in flags
    if was_issued or verdicts.proves_issue(verification):
        entries.append(entry_of(document, document, status))
    elif status == "rejected" and is_denied(document):
        entries.append(entry_of(document, document, DENIED))
    elif status == "rejected" and verdicts.is_not_found(verification) and "possibly_authorized" not in flags:
        entries.append(entry_of(document, document, NOT_FOUND))
    return [*filter(None, entries)]


def is_number_denied(document: State) -> bool:
    """Whether the rejection shown has used up its number, by its code or by its XML."""
    reason = document["reason"]
    return is_denied(document) or bool(reason and codes.of_rejection(document["kind"], reason) is Meaning.DENIED)


def entry_of_rejection(subject: DocumentSubject, fact: Fact, received_at: str) -> Entry | None:
    time = fact.order[0]
    month = None if time is facts.NO_TIME else month_in_sao_paulo(time)
    document = subject._asdict() | {"month": month, "dps_id": fact.fields.get("dps_id"), "status_since": received_at}
    given = {name: fact.fields.get(name) for name in ("access_key", "series", "number")}
    entry = entry_of(document, given, _STANDING_OF.get(fact.meaning, ATTEMPT))
    says_nothing = entry is None or (entry.number == NO_NUMBER and BookId.named(entry.book).company_id)
    return None if says_nothing else entry


def entry_of_void(app: str, voided: RangeVoided | Voided, received_at: str) -> tuple[str, int, int, str] | None:
    """Its book, its first and last numbers, and the month in which it was voided. None for a test."""
    if isinstance(voided, RangeVoided) and voided.is_test:
        return None
    stated = read_time(voided.at) if isinstance(voided, RangeVoided) else None
    month = month_in_sao_paulo(stated or datetime.fromisoformat(received_at))
    book = _book_name(app, voided.issuer_tax_id, voided.kind, voided.state, voided.series)
    return book, voided.first, voided.last, month


def entry_of(document: State, of: State, standing: str) -> Entry | None:
    """For the document itself or one of its other keys, by the series and number given, or else those in the key.

    With no date at all, it is in the month in which it arrived.
    """
    key, kind, series, number = of["access_key"], document["kind"], of["series"], _integer(of["number"])
    is_key_only, month = document["id"] is None, None
    if key and access_key.is_well_formed(kind, key):
        issuer, month = access_key.issuer_and_month(key)
        state = access_key.state(key)
        if number is None or not series or is_key_only:
            in_key = access_key.numbering(key)
            series, number = series or in_key.series, int(in_key.number) if number is None else number
            if is_key_only:  # any key can be verified, and an NFC-e's must not fill an NF-e's gap
                kind = _KIND_OF_MODEL.get(in_key.model, kind)
    elif is_key_only:
        return None
    else:
        key, (in_dps, state) = "", access_key.issuer_and_state_of_dps(document["dps_id"])
        issuer = in_dps or stand_in_for(document["app"], document["company_id"])
    month = month or document["month"] or month_in_sao_paulo(datetime.fromisoformat(document["status_since"]))
    book = _book_name(document["app"], issuer, kind, state, series)
    key_only = (IMPORTED if document["files"] else BY_EVENTS) if is_key_only else 0
    standing = TEST if "test_environment" in of.get("flags", ()) else standing
    return Entry(book, NO_NUMBER if number is None else number, key, month, standing, key_only)


@lru_cache(maxsize=4096)
def _book_name(app: str, issuer: str, kind: str, state: str | None, series: str | None) -> str:
    return BookId(app, issuer, kind, state or "", access_key.without_leading_zeros(series or "")).name


def _integer(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdigit() and len(text) <= 18 else None


class Sighting(NamedTuple):
    """An entry as a query finds it. `holder` tells one document from another."""

    number: int
    key: str
    holder: int
    month: str
    standing: str
    is_key_only: bool
    more: Any  # where that was asked for: its document as JSON, or its XML's total and direction

    @property
    def status(self) -> str:
        return status_of(self.standing)


def status_of(standing: str) -> str:
    """Of an entry that used up its number."""
    return "rejected" if standing == DENIED else standing


def used_keys(of_one_number: Sequence[Sighting]) -> list[Sighting]:
    """Each key that used the number, once: as the company's own document has it, and with its furthest status."""
    best: dict[str | int, Sighting] = {}
    for one in of_one_number:
        if one.standing not in UNUSED:
            known = best.setdefault(one.key or one.holder, one)
            if one is not known and _merit(one) > _merit(known):
                best[one.key or one.holder] = one
    return list(best.values())


def _merit(one: Sighting) -> tuple[bool, int]:
    return not one.is_key_only, _FURTHEST_LAST.index(one.standing)
