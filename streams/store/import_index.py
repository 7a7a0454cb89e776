"""The part of a partition's index that follows imports, and takes out of the rest what an undone one had put there."""

import sqlite3
from collections import Counter

from fiscalstream import subjects
from fiscalstream.lifecycle import books, reports
from fiscalstream.lifecycle.facts import Undone
from fiscalstream.tffiscal import access_key
from fiscalstream.times import to_millis
from streams.store import entries, terms
from streams.store.book_index import BookIndex
from streams.store.entries import RowEntries
from streams.store.row import Row, decode

INSERT_REJECTED_KEY = "INSERT OR IGNORE INTO rejected_keys VALUES (?, ?, ?)"


class ImportIndex:
    def __init__(self, db: sqlite3.Connection, book_index: BookIndex) -> None:
        self._db, self._books = db, book_index
        self._reached: list[tuple[str, str, str]] = []
        self._records: Counter[tuple[str, int, str, str]] = Counter()
        self._undone: set[str] = set()  # subjects

    def add(self, row: Row, row_id: int, found: RowEntries) -> None:
        """For a row of any origin but `webhook`."""
        app, name, at = row.delivery.app, reports.batch_of(row.delivery), to_millis(row.delivery.received_at)
        batch = reports.undo_key(app, name)
        match row.type:
            case "event" | "pending" if name:
                self._reached.append((batch, row.subject, found.imported_key))
            case "voided" if found.voided:
                self._db.execute("INSERT INTO voids VALUES (?, ?, ?, ?, ?, ?, ?)", (row_id, *found.voided, batch, at))
            case "issuer":
                self._db.execute(
                    "INSERT OR IGNORE INTO named_issuers VALUES (?, ?, ?, ?)", (app, row.reason, batch, at)
                )
            case "block" | "undone-batch":
                self._db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (row.name, at))
            case "undone":
                self._undone.add(row.subject)
        if name and row.type in ("event", "voided", "issuer"):
            self._records[batch, at, app, name] += 1

    def write(self) -> None:
        """Call it once the rest of the index has been written."""
        if self._reached:
            self._db.executemany("INSERT OR IGNORE INTO imports VALUES (?, ?, ?)", self._reached)
        for run, records in self._records.items():
            self._db.execute(
                "INSERT INTO batches VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (batch, at) DO UPDATE SET records = records + excluded.records",
                (*run, records),
            )
        for app, company_id, issuer in {named for name in self._undone for named in self._take_back(name)}:
            self._review_issuer(app, company_id, issuer)
        for gathered in (self._reached, self._records, self._undone):
            gathered.clear()

    def _take_back(self, name: str) -> set[tuple[str, str, str]]:
        """Removes the entries of a document's undone rejections. Returns the issuers that its undone results named."""
        subject = subjects.parse(name)
        found = self._db.execute("SELECT seq, value FROM rows WHERE subject = ? ORDER BY offset", (name,))
        rows = [(seq, decode(value)) for seq, value in found] if isinstance(subject, subjects.DocumentSubject) else []
        seq, document = next(((seq, row.document()) for seq, row in reversed(rows) if seq), (0, None))
        if not (document and isinstance(subject, subjects.DocumentSubject)):
            return set()
        undone, issuers = Undone(), set()
        gone: list[books.Entry] = []
        kept: list[books.Entry] = []
        for _, row in rows:
            if row.type == "undone":
                undone.add(row.name, row.delivery.received_at)
        for _, row in rows:
            if row.type == "event" and (fact := row.fact()):
                is_gone, rejection = undone.covers(fact.batch, fact.received_at), entries.rejection_in(row)
                if rejection:
                    (gone if is_gone else kept).append(rejection[1])
                if is_gone:
                    in_dps, _ = access_key.issuer_and_state_of_dps(fact.fields.get("dps_id"))
                    issuers.add(access_key.issuer_and_month(fact.key)[0] if fact.key else in_dps)
        self._books.remove(seq, gone)
        for entry in gone:
            self._db.execute("DELETE FROM rejected_keys WHERE key = ? AND seq = ?", (entry.key, seq))
        # One entry may stand for several rejections, and for the document's own denied XML.
        shown = entries.of_document(document)
        self._books.added += [(seq, None, entry) for entry in kept + (shown.numbers if shown else [])]
        self._books.write()
        self._db.executemany(
            INSERT_REJECTED_KEY, [(entry.key, seq, entry.standing == books.DOUBTFUL) for entry in kept if entry.key]
        )
        return {(subject.app, subject.company_id, issuer) for issuer in issuers if issuer}

    def _review_issuer(self, app: str, company_id: str, issuer: str) -> None:
        """An issuer and its books are the company's own only while some result says so."""
        values = {"company": books.stand_in_for(app, company_id), "issuer": issuer, "books": subjects.join(app, issuer)}
        values["terms"] = terms.query({"app": app, "company_id": company_id})
        of_issuer = "book > :books || '/' AND book < :books || '0'"  # '0' is the character after '/'
        self._db.execute(
            f"""DELETE FROM issuers WHERE company = :company AND issuer = :issuer AND NOT EXISTS (
                SELECT 1 FROM numbers WHERE {of_issuer} AND book GLOB :books || '/*/' || state || '/*'
                AND seq IN (SELECT rowid FROM document_terms(:terms)))""",
            values,
        )
        self._db.execute(
            "UPDATE books SET own = EXISTS (SELECT 1 FROM numbers n WHERE n.book = books.book AND NOT key_only) "
            f"WHERE {of_issuer}",
            values,
        )
