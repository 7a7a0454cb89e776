"""Keeps a partition's lists and counts up to date with its rows.

Changes gather in memory and are written together, in the transaction of the rows that caused them.
"""

import sqlite3
from collections import Counter, defaultdict

import orjson

from fiscalstream.lifecycle import books
from fiscalstream.lifecycle.actions import Dismissed, Expected
from fiscalstream.times import to_millis
from streams.store import entries
from streams.store.attention_index import AttentionIndex
from streams.store.book_index import BookIndex
from streams.store.database import LATEST_VERSION
from streams.store.entries import DocumentEntries, RowEntries
from streams.store.import_index import INSERT_REJECTED_KEY, ImportIndex
from streams.store.row import Row, document_in

HOUR = 3_600_000


class Index:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._books = BookIndex(db)
        self.imports = ImportIndex(db, self._books)
        self.attention = AttentionIndex(db)
        # By subject: the seq, the id of the latest row, its entries, and whether the index holds an older version.
        self._documents: dict[str, tuple[int, int, DocumentEntries | None, bool]] = {}
        self._notices: list[tuple[int, int, str]] = []
        self._counts: Counter[tuple[str, str, str, str]] = Counter()
        self.arrivals: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # their times, by app and event type

    def seq_of(self, subject: str) -> int:
        """Of a document, or 0 before its first version."""
        if subject in self._documents:
            return self._documents[subject][0]
        return int((self._db.execute(LATEST_VERSION, (subject,)).fetchone() or (0,))[0])

    def document(self, subject: str, seq: int, row_id: int, new: DocumentEntries | None, *, is_first: bool) -> None:
        waiting = self._documents.get(subject)
        self._documents[subject] = seq, row_id, new, waiting[3] if waiting else not is_first

    def rejection(self, seq: int, company: str, entry: books.Entry) -> None:
        self._books.added.append((seq, company, entry))
        if entry.key:
            values = entry.key, seq, entry.standing == books.DOUBTFUL
            self._db.execute(INSERT_REJECTED_KEY, values)

    def notice(self, seq: int, row_id: int, app: str, found: RowEntries) -> None:
        self._notices.append((seq, row_id, found.notice_terms))
        if email := found.email:
            values = seq, email.document_id, orjson.dumps(list(email)).decode()
            self._db.execute("INSERT INTO emails VALUES (?, ?, ?)", values)
        self._counts[app, "notice", "", found.notice_issuer] += 1

    def dead_letter(self, seq: int, row_id: int, row: Row) -> None:
        values = seq, row_id, row.delivery.app, row.subject, row.name
        self._db.execute("INSERT OR REPLACE INTO dead_letters VALUES (?, ?, ?, ?, ?)", values)

    def resolved(self, row: Row) -> None:
        self._db.execute("DELETE FROM dead_letters WHERE subject = ? AND name = ?", (row.subject, row.name))

    def action(self, seq: int, row_id: int, row: Row, found: RowEntries) -> None:
        action = found.action
        assert action is not None
        subject = row.subject if isinstance(action, Dismissed | Expected) else None
        values = seq, row_id, action.id, action.request, action.listed_in, row.delivery.app, subject
        self._db.execute("INSERT INTO actions VALUES (?, ?, ?, ?, ?, ?, ?, NULL)", values)
        if found.voided:
            self._db.execute("INSERT INTO voids VALUES (?, ?, ?, ?, ?, '', 0)", (row_id, *found.voided))
        if subject:
            self.attention.stale.add(subject)

    def action_undone(self, row_id: int, row: Row) -> None:
        self._db.execute("DELETE FROM voids WHERE row IN (SELECT row FROM actions WHERE id = ?)", (row.name,))
        self._db.execute("UPDATE actions SET undone_row = ? WHERE id = ?", (row_id, row.name))
        self.attention.stale.add(row.subject)

    def write(self) -> None:
        self._write_documents()
        self._books.write()
        self._write_arrivals()
        self.imports.write()
        self._books.write_blocks()
        self._many("INSERT INTO notices VALUES (?, ?)", [notice[:2] for notice in self._notices])
        self._many("INSERT INTO notice_terms (rowid, terms) VALUES (?, ?)", [notice[::2] for notice in self._notices])
        self._many(
            "INSERT INTO counts VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (app, kind, status, issuer) DO UPDATE SET n = n + excluded.n",
            [(*name, n) for name, n in self._counts.items() if n],
        )
        self.attention.write(self._documents)
        for gathered in (self._documents, self._notices, self._counts, self.arrivals):
            gathered.clear()

    def _write_documents(self) -> None:
        terms: list[tuple[object, ...]] = []
        documents: list[tuple[object, ...]] = []
        counted = []
        # By seq, because FTS5 starts a new segment whenever a row's id is below the last one's.
        for seq, row_id, new, is_indexed in sorted(self._documents.values()):
            old_terms, new_terms = self._withdraw(seq) if is_indexed else "", new.terms if new else ""
            if old_terms != new_terms:
                if old_terms:
                    terms.append(("delete", seq, old_terms))
                if new_terms:
                    terms.append((None, seq, new_terms))
            if new is None:
                self._db.execute("DELETE FROM documents WHERE seq = ?", (seq,))
                self.attention.stale.add(self._subject_of(row_id))
                continue
            counted.append(new.counted_as)
            documents.append((seq, row_id, new.updated))
            if new.needs_attention:
                self.attention.needy.append((seq, new.needs_attention))
            for key in new.with_xml:
                self._write_contents(seq, new.counted_as[0], *entries.contents_of(key))
            if new.rejected_number:
                self._books.touch(new.rejected_number)
            for entry in new.numbers:
                self._books.added.append((seq, new.company, entry))
        self._counts.update(counted)
        self._many("INSERT INTO document_terms (document_terms, rowid, terms) VALUES (?, ?, ?)", terms)
        self._many("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", documents)

    def _write_contents(self, seq: int, app: str, *contents: str | None) -> None:
        self._db.execute("INSERT INTO contents VALUES (?, ?, ?, ?)", (seq, *contents[:3]))
        if all(contents[3:5]):
            self._db.execute(
                "INSERT INTO issuer_names VALUES (?, ?, ?, ?) ON CONFLICT (app, issuer) DO UPDATE "
                "SET name = excluded.name, at = excluded.at WHERE (excluded.at, excluded.name) > (at, name)",
                (app, *contents[3:]),
            )

    def _subject_of(self, row_id: int) -> str:
        return str(self._db.execute("SELECT subject FROM rows WHERE id = ?", (row_id,)).fetchone()[0])

    def _withdraw(self, seq: int) -> str:
        """Takes the indexed version of a document out of the counts, attention and the books. Returns its terms."""
        query = "SELECT value FROM documents JOIN rows ON rows.id = row WHERE documents.seq = ?"
        found = self._db.execute(query, (seq,)).fetchone()
        old = found and entries.of_document(document_in(found[0]))
        if not old:
            return ""
        self._counts[old.counted_as] -= 1
        if old.needs_attention:
            self._db.execute("DELETE FROM attention WHERE subject = ?", (old.needs_attention["subject"],))
        if old.with_xml:
            self._db.execute("DELETE FROM contents WHERE seq = ?", (seq,))
        if old.rejected_number:
            self._books.touch(old.rejected_number)
        self._books.remove(seq, old.numbers)
        return str(old.terms)

    def _write_arrivals(self) -> None:
        last: list[tuple[object, ...]] = []
        hourly: Counter[tuple[int, str]] = Counter()
        for (app, event_type), received in self.arrivals.items():
            times = list(map(to_millis, received))
            last.append((app, event_type, max(times)))
            for hour, count in Counter([at // HOUR for at in times]).items():
                hourly[hour, app] += count
        self._many(
            "INSERT INTO last_events VALUES (?, ?, ?) "
            "ON CONFLICT (app, event_type) DO UPDATE SET at = max(at, excluded.at)",
            last,
        )
        self._many(
            "INSERT INTO hourly VALUES (?, ?, ?) ON CONFLICT (hour, app) DO UPDATE SET n = n + excluded.n",
            [(*name, n) for name, n in hourly.items()],
        )

    def _many(self, statement: str, rows: list[tuple[object, ...]]) -> None:
        if rows:
            self._db.executemany(statement, rows)
