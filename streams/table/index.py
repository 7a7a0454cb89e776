"""Keeps the store's lists and counts up with its rows.

Changes gather in memory and are written together, in the transaction of the rows that caused them.
"""

import sqlite3
from collections import Counter, defaultdict

from fiscalstream.lifecycle.fields import State
from fiscalstream.times import to_millis
from streams.table import entries
from streams.table.row import Row, document_in

PARTITION_BITS = 10
PARTITION_MASK = (1 << PARTITION_BITS) - 1
HOUR = 3_600_000


class Index:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        # By subject: the seq, the id of the latest row, its entries, and whether the index knows an older one.
        self._documents: dict[str, tuple[int, int, entries.Entries, bool]] = {}
        self._notices: list[tuple[int, int, State]] = []
        self._arrivals: defaultdict[tuple[int, str, str], list[str]] = defaultdict(list)

    def seq_of(self, subject: str) -> int:
        """Of a document that has a version already."""
        if subject in self._documents:
            return self._documents[subject][0]
        query = "SELECT seq FROM rows WHERE subject = ? AND seq ORDER BY offset DESC LIMIT 1"
        return int(self._db.execute(query, (subject,)).fetchone()[0])

    def document(self, seq: int, row_id: int, document: State) -> None:
        waiting = self._documents.get(subject := document["subject"])
        is_known = waiting[3] if waiting else document["version"] > 1
        self._documents[subject] = seq, row_id, entries.of_document(document), is_known

    def notice(self, seq: int, row_id: int, notice: State) -> None:
        self._notices.append((seq, row_id, notice))

    def arrival(self, partition: int, row: Row) -> None:
        delivery = row.delivery
        if delivery.origin == "webhook":
            self._arrivals[partition, delivery.app, row.event_type].append(delivery.received_at)

    def write(self) -> None:
        counts: Counter[tuple[int, str, str, str]] = Counter()
        self._write_documents(counts)
        self._write_notices(counts)
        self._write_arrivals()
        self._db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (part, app, kind, status) DO UPDATE SET n = n + excluded.n",
            [(*name, n) for name, n in counts.items() if n],
        )
        self._documents, self._notices, self._arrivals = {}, [], defaultdict(list)

    def _write_documents(self, counts: Counter[tuple[int, str, str, str]]) -> None:
        db = self._db
        terms: list[tuple[str | None, int, str]] = []
        documents, attention, numbers, books, added = [], [], [], set(), []
        # By seq, because FTS5 starts a new segment whenever a row's id is below the last one's.
        for seq, row_id, (new_terms, counted, updated, needs, its_numbers), is_known in sorted(
            self._documents.values()
        ):
            partition, old_terms = seq & PARTITION_MASK, ""
            if is_known:
                old_terms, was_counted, *_ = self._withdraw(seq)
                counts[(partition, *was_counted)] -= 1
            if old_terms != new_terms:
                if old_terms:
                    terms.append(("delete", seq, old_terms))
                if new_terms:
                    terms.append((None, seq, new_terms))
            added.append((partition, *counted))
            documents.append((seq, row_id, updated))
            if needs:
                attention.append((seq, *needs))
            for book, month, number, key, key_only, status in its_numbers:
                books.add((book, month, not key_only))
                if status:
                    numbers.append((book, month, number, key, key_only, seq, status))
        counts.update(added)
        db.executemany("INSERT INTO document_terms (document_terms, rowid, terms) VALUES (?, ?, ?)", terms)
        db.executemany("INSERT OR REPLACE INTO documents VALUES (?, ?, ?)", documents)
        db.executemany("INSERT INTO attention VALUES (?, ?, ?, ?, ?, ?)", attention)
        db.executemany("INSERT OR IGNORE INTO books VALUES (?, ?, ?)", books)
        db.executemany("INSERT INTO numbers VALUES (?, ?, ?, ?, ?, ?, ?)", numbers)

    def _withdraw(self, seq: int) -> entries.Entries:
        """Removes the indexed version of a document from the attention list and the books."""
        query = "SELECT value FROM documents JOIN rows ON rows.id = row WHERE documents.seq = ?"
        old = entries.of_document(document_in(self._db.execute(query, (seq,)).fetchone()[0]))
        if old.attention:
            self._db.execute("DELETE FROM attention WHERE seq = ?", (seq,))
        self._db.executemany(
            "DELETE FROM numbers WHERE (book, month, number, key, key_only, seq) = (?, ?, ?, ?, ?, ?)",
            [(*number[:5], seq) for number in old.numbers],
        )
        return old

    def _write_notices(self, counts: Counter[tuple[int, str, str, str]]) -> None:
        notices = sorted(self._notices)
        counts.update((seq & PARTITION_MASK, notice["app"], "notice", "") for seq, _, notice in notices)
        self._db.executemany("INSERT INTO notices VALUES (?, ?)", [notice[:2] for notice in notices])
        self._db.executemany(
            "INSERT INTO notice_terms (rowid, terms) VALUES (?, ?)",
            [(seq, entries.notice_terms(notice)) for seq, _, notice in notices],
        )

    def _write_arrivals(self) -> None:
        last: dict[tuple[int, str, str], int] = {}
        hourly: Counter[tuple[int, int, str]] = Counter()
        for (partition, app, event_type), received in self._arrivals.items():
            times = list(map(to_millis, received))
            last[partition, app, event_type] = max(times)
            for hour, count in Counter([at // HOUR for at in times]).items():
                hourly[hour, partition, app] += count
        self._db.executemany(
            "INSERT INTO last_events VALUES (?, ?, ?, ?) "
            "ON CONFLICT (part, app, event_type) DO UPDATE SET at = max(at, excluded.at)",
            [(*name, at) for name, at in last.items()],
        )
        self._db.executemany(
            "INSERT INTO hourly VALUES (?, ?, ?, ?) ON CONFLICT (hour, part, app) DO UPDATE SET n = n + excluded.n",
            [(*name, n) for name, n in hourly.items()],
        )
