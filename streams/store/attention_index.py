"""Keeps the table `attention`. An entry follows from its subject's rows alone, and is always derived whole."""

import sqlite3
from collections.abc import Callable, Collection, Iterator
from datetime import datetime
from itertools import islice

import orjson

from fiscalstream import subjects
from fiscalstream.lifecycle import actions, attention, books, emails, facts, reports
from fiscalstream.lifecycle.attention import Need
from fiscalstream.lifecycle.fields import State
from fiscalstream.logs import RateLimitedLog
from fiscalstream.models import UNLISTED_STATUSES
from fiscalstream.tffiscal import access_key
from fiscalstream.times import from_millis, month_in_sao_paulo, to_millis, write_time
from streams.store.database import LATEST_VERSION
from streams.store.row import READ_ERRORS, REPEAT, UNDONE, Row, decode, document_in

NEWS = ("event", "taken", "dead", "unreadable")  # the types of row that can end a dismissal
_LOOKED_AT = 50  # how many of a subject's latest rows are read, so that a long history does not slow each event
_STEPS = {"cancel_pending": facts.CANCEL_REQUEST, "cancel_refused": facts.CANCEL_REFUSAL}
_STANDING = "FROM actions a JOIN rows ON rows.id = a.row WHERE a.subject = ? AND list = ? AND undone_row IS NULL"
_log = RateLimitedLog()


class AttentionIndex:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.needy: list[tuple[int, State]] = []  # new versions that have a reason, each after its seq
        self.stale: set[str] = set()  # subjects to be derived again
        self.touched: set[str] = set()  # the same, but only if they are in the table

    def catch_up(self) -> None:
        """Derives the entries that a migration has asked for."""
        if asked := self._db.execute("SELECT subject FROM attention_to_derive").fetchall():
            self._db.execute("BEGIN")
            for (subject,) in asked:
                self._guarded(subject, self._derive, subject)
            self._db.execute("DELETE FROM attention_to_derive")
            self._db.commit()

    def write(self, changed: Collection[str]) -> None:
        """Call it once the documents and notices are written. `changed` are the subjects with a new version."""
        if changed and self._db.execute("SELECT 1 FROM attention WHERE why = 'no_answer' LIMIT 1").fetchone():
            self.touched.update(changed)
        if self.touched:
            query = "SELECT subject FROM attention WHERE subject IN (SELECT value FROM json_each(?))"
            self.stale.update(name for (name,) in self._db.execute(query, (orjson.dumps([*self.touched]).decode(),)))
        for seq, document in self.needy:
            self.stale.discard(document["subject"])
            self._guarded(document["subject"], self._of_document, seq, document)
        for subject in self.stale:
            self._guarded(subject, self._derive, subject)
        for gathered in (self.needy, self.stale, self.touched):
            gathered.clear()

    def _guarded(self, subject: str, derive: Callable[..., None], *arguments: object) -> None:
        """The rows are in the changelog by now, so a fault in the rules would stop every worker that reads them.

        The subject's document is listed as flagged instead, where a person will see it.
        """
        try:
            derive(*arguments)
        except READ_ERRORS:
            raise
        except Exception as error:
            _log.warn("A fault in the rules left an attention entry without its reason: please report it", error=error)
            if latest := self._db.execute(LATEST_VERSION, (subject,)).fetchone():
                document = document_in(latest[1])
                self._put_document(latest[0], document, Need("flagged", to_millis(document["updated_at"])))

    def _derive(self, subject: str) -> None:
        self._db.execute("DELETE FROM attention WHERE subject = ?", (subject,))
        latest, named = self._db.execute(LATEST_VERSION, (subject,)).fetchone(), subjects.parse(subject)
        if latest and (document := document_in(latest[1]))["status"] not in UNLISTED_STATUSES:
            if attention.need_of(document):
                self._of_document(latest[0], document)
        elif isinstance(named, subjects.DocumentSubject):
            self._of_expected(subject, named)
        elif named is None:
            self._of_email(subject)

    def _of_document(self, seq: int, document: State) -> None:
        """Writes the document's entry.

        One that is dismissed or too old is kept with no reason, so that its next event finds it.
        """
        subject = document["subject"]
        need = attention.need_of(document, dismissed(self._db, subject))
        if need and need.is_rejection and need.why != "offline_rejected" and self._was_old(subject, need.since):
            need = None
        if need and need.why in _STEPS and document["kind"] == "nfse":  # no other kind dates these steps
            need = need._replace(since=self._time_of(subject, _STEPS[need.why]) or need.since)
        entry = books.entry_of(document, document, books.ATTEMPT) if need and need.is_rejection else None
        numbered = None
        if entry and entry.number != books.NO_NUMBER:
            numbered = entry.book, entry.number, document["issued_at"] and to_millis(document["issued_at"])
        self._put_document(seq, document, need or Need(None, 0), numbered)

    def _put_document(self, seq: int, document: State, need: Need, numbered: tuple[object, ...] | None = None) -> None:
        issuer, month = books.issuer_of(document), attention.month_of(document)
        is_mixed = any(access_key.issuer_in(other["access_key"]) != issuer for other in document["other_keys"])
        self._put(document["subject"], seq, need, document["app"], issuer, month, numbered, is_mixed=is_mixed)

    def _of_expected(self, subject: str, named: subjects.DocumentSubject) -> None:
        waits = [
            (to_millis(action.submitted_at), seq)
            for seq, value in self._db.execute(f"SELECT a.seq, value {_STANDING}", (subject, "expected"))
            if isinstance(action := actions.taken_in(decode(value).delivery), actions.Expected)
        ]
        if waits and "no_answer" not in dismissed(self._db, subject):
            (since, seq), company = min(waits), books.stand_in_for(named.app, named.company_id)
            self._put(subject, seq, Need("no_answer", since), named.app, company, _month(since))

    def _of_email(self, subject: str) -> None:
        query = "SELECT id, value FROM rows WHERE subject = ? AND type = 'notice'"
        for row_id, value in self._db.execute(query, (subject,)).fetchall():
            row = decode(value)
            if row.event_type == emails.FAILED and "email_failed" not in dismissed(self._db, subject):
                email = emails.read_email(row.notice_head(), row.delivery)
                issuer = access_key.issuer_in(email.access_key)
                month = access_key.issuer_and_month(email.access_key or "")[1] if issuer else None
                if not _is_old(row, email.at):
                    # A seq begins with its row's time, or a later one.
                    query = "SELECT seq FROM notices WHERE seq >= ? AND row = ? ORDER BY seq LIMIT 1"
                    (seq,) = self._db.execute(query, (row.written_at << 20, row_id)).fetchone()
                    need = Need("email_failed", email.at)
                    self._put(subject, seq, need, email.app, issuer, month or _month(email.at))

    def _put(
        self,
        subject: str,
        seq: int,
        need: Need,
        app: str,
        issuer: str | None,
        month: str,
        numbered: tuple[object, ...] | None = None,
        *,
        is_mixed: bool = False,
    ) -> None:
        values = subject, seq, need.why, need.since, need.due, need.is_offline, need.xml_due, app, issuer, month
        self._db.execute(
            "INSERT OR REPLACE INTO attention VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*values, *(numbered or (None, None, None)), is_mixed),
        )

    def _was_old(self, subject: str, since: int) -> bool:
        """Whether all its events were imported, and long after the matter arose."""
        return all(_is_old(row, since) for row in _news(self._db, subject))

    def _time_of(self, subject: str, step: facts.Step) -> int | None:
        found = (row.fact() for row in _news(self._db, subject) if row.type == "event")
        times = [fact.order[0] for fact in found if fact and fact.step is step and fact.order[0] is not facts.NO_TIME]
        return to_millis(write_time(max(times))) if times else None


def dismissed(db: sqlite3.Connection, subject: str) -> set[str]:
    """The matters that are dismissed for this subject. A dismissal ends when a new event follows it."""
    standing = db.execute(f"SELECT offset, value {_STANDING}", (subject, "dismissals")).fetchall()
    latest = next(_news(db, subject), None) if standing else None
    taken = (decode(value).delivery for offset, value in standing if latest is None or offset > latest.offset)
    found = map(actions.taken_in, taken)
    return {matter for action in found if isinstance(action, actions.Dismissed) for matter in action.covers}


def _news(db: sqlite3.Connection, subject: str) -> Iterator[Row]:
    """The subject's events, latest first. File reports and events that an import repeated are left out."""
    query = f"SELECT value FROM rows WHERE subject = ? AND type IN {NEWS} ORDER BY offset DESC"
    rows = (decode(value) for (value,) in db.execute(query, (subject,)))
    news = (row for row in rows if row.delivery.origin != reports.ORIGIN and row.reason not in (REPEAT, UNDONE))
    return islice(news, _LOOKED_AT)


def _is_old(row: Row, since: int) -> bool:
    return row.delivery.origin == "import" and to_millis(row.delivery.received_at) - since > attention.OLD_AFTER


def _month(at: int) -> str:
    return month_in_sao_paulo(datetime.fromisoformat(from_millis(at)))
