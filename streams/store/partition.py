"""One partition's rows in SQLite: a cache of its changelog that holds confirmed rows only.

Rows, indexes and the changelog offset share one transaction, so after a crash the file is the
changelog up to some offset. The transaction stays open over many batches: the processor sees into it,
and a query on another connection calls `commit` first.
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import Empty, SimpleQueue
from zlib import crc32

import orjson

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.lifecycle import emails
from fiscalstream.lifecycle.fields import State
from streams.store import database, terms
from streams.store.attention_index import NEWS
from streams.store.entries import RowEntries, entries_of
from streams.store.index import Index
from streams.store.row import Row, decode, document_in, expected_position

PARTITION_BITS = 10
_PAGE_ROWS = 1000


@dataclass(slots=True)
class Progress:
    """How far the store has come."""

    end: int = 0  # the changelog offset after the last record seen
    checksum: int = 0  # of that record
    last_offset: int = -1  # in the deliveries topic, of the last row
    last_seq: int = 0
    oldest_rules: int | None = None  # the lowest version of the rules that a stored document may still follow
    rederived_to: str = ""  # a version of the rules, and the last subject that has been compared with it


class PartitionStore:
    """Only `reader` may be used outside the event loop's thread. After any error from another method, exit."""

    def __init__(self, path: Path, partition: int, db: sqlite3.Connection) -> None:
        self.path, self.partition, self._db = path, partition, db
        self.progress = Progress(**orjson.loads(db.execute("SELECT json FROM progress").fetchone()[0]))
        self.uncommitted = 0  # bytes of rows and records
        self.has_marks = db.execute("SELECT 1 FROM marks LIMIT 1").fetchone() is not None
        self._index = Index(db)
        self._last_id: int = db.execute("SELECT coalesce(max(id), 0) FROM rows").fetchone()[0]
        self._readers: SimpleQueue[sqlite3.Connection] = SimpleQueue()
        self._is_closed = False
        self._index.attention.catch_up()

    def restore(self, records: Iterable[tuple[int, bytes]]) -> None:
        """Takes in changelog records by offset, in order. Those that it has seen may come again."""
        end, checksum, last = self.progress.end, self.progress.checksum, None
        values = []
        for offset, value in records:
            if offset > end:
                raise NeedsOperatorError(
                    f"partition {self.partition} of the changelog lacks offsets {end} to {offset - 1}: "
                    "restore that topic, or rebuild it as docs/going-live.md describes"
                )
            if offset == end:
                end, last = end + 1, value
                if expected_position(value) == offset:  # otherwise it is fenced
                    values.append(value)
            elif offset == end - 1 and last is None and crc32(value) != checksum:
                raise database.ForeignStoreError
        if last is not None:
            rows = [decode(value) for value in values]  # one step at a time over all rows, which suits the CPU's caches
            for row in rows:
                row.document()
            self.append(zip(values, rows, [entries_of(row) for row in rows], strict=True))
            self.continue_from(end, crc32(last))

    def append(self, rows: Iterable[tuple[bytes, Row, RowEntries]]) -> None:
        """Takes in rows, after their bytes, that the broker has confirmed at the store's end."""
        self._begin()
        progress, new, size = self.progress, [], 0
        for value, row, entries in rows:
            self._last_id += 1
            new.append((self._last_id, row.subject, row.offset, row.type, self._add_to_index(row, entries), value))
            size += len(row.record) + len(value)
            if progress.oldest_rules is None or row.rules <= progress.oldest_rules:
                progress.oldest_rules, progress.rederived_to = row.rules, ""
        if new:
            self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", new)
            progress.end, progress.checksum, progress.last_offset = progress.end + len(new), crc32(value), row.offset
            self.uncommitted += size

    def continue_from(self, end: int, checksum: int) -> None:
        """Sets the changelog position, after rows were copied in without the fenced records between them."""
        self._begin()
        self.progress.end, self.progress.checksum = end, checksum

    def commit(self) -> None:
        if self._db.in_transaction:
            self._index.write()
            self._db.execute("UPDATE progress SET json = ?", (orjson.dumps(self.progress),))
            self._db.commit()
            self.uncommitted = 0

    def close(self) -> None:
        """A query in progress keeps its own connection until it ends."""
        self._is_closed = True
        while idle := self._idle_reader():
            idle.close()
        self.commit()
        self._db.close()

    @contextmanager
    def reader(self) -> Iterator[sqlite3.Connection]:
        """A read-only connection, which sees the store as it was committed when its first query ran."""
        db = self._idle_reader() or database.open_for_reading(self.path)
        try:
            db.execute("BEGIN")
            yield db
        finally:
            db.rollback()
            if self._is_closed:
                db.close()
            else:
                self._readers.put(db)

    def rows(self, subject: str) -> Iterator[Row]:
        """In the order written."""
        for (value,) in self._db.execute("SELECT value FROM rows WHERE subject = ? ORDER BY offset", (subject,)):
            yield decode(value)

    def rows_before(self, row: Row, subject: str | None = None) -> Iterator[Row]:
        """The rows before this one, by default of its own subject. No cursor stays open, so the caller may pause."""
        query = "SELECT offset, value FROM rows WHERE subject = ? AND offset > ? AND offset < ? ORDER BY offset LIMIT 1"
        offset = -1
        while found := self._db.execute(query, (subject or row.subject, offset, row.offset)).fetchone():
            offset = found[0]
            yield decode(found[1])

    def pages(self, offsets: range) -> Iterator[list[Row]]:
        """The rows at these offsets, as written. It reads the whole table, a little for each page."""
        query = "SELECT value FROM rows WHERE id > ? AND id <= ? AND offset >= ? AND offset < ? ORDER BY id"
        for after in range(0, self._last_id, _PAGE_ROWS):
            found = self._db.execute(query, (after, after + _PAGE_ROWS, offsets.start, offsets.stop))
            yield [decode(value) for (value,) in found]

    def row_at(self, subject: str, offset: int) -> Row | None:
        query = "SELECT value FROM rows WHERE subject = ? AND offset = ?"
        found = self._db.execute(query, (subject, offset)).fetchone()
        return decode(found[0]) if found else None

    def known(self, subjects: list[str]) -> set[str]:
        """Those of the subjects that have a row."""
        query = "SELECT name.value FROM json_each(?) name WHERE EXISTS (SELECT 1 FROM rows WHERE subject = name.value)"
        return {subject for (subject,) in self._db.execute(query, (orjson.dumps(subjects).decode(),))}

    def subjects_after(self, subject: str, most: int) -> list[str]:
        query = "SELECT DISTINCT subject FROM rows WHERE subject > ? ORDER BY subject LIMIT ?"
        return [found for (found,) in self._db.execute(query, (subject, most))]

    def mark(self, name: str) -> int | None:
        found = self._db.execute("SELECT at FROM marks WHERE name = ?", (name,)).fetchone()
        return int(found[0]) if found else None

    def subjects_in_block(self, block: str) -> list[str]:
        """Of any app and kind: those that show, were rejected under or were imported with a key that begins so."""
        self._index.write()
        query = """
            SELECT subject FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq IN (
                SELECT rowid FROM document_terms(:terms)
                UNION SELECT seq FROM rejected_keys WHERE key > :block AND key < :block || '~')
            UNION SELECT subject FROM imports WHERE key != '' AND key > :block AND key < :block || '~' ORDER BY 1"""
        return [name for (name,) in self._db.execute(query, {"terms": terms.query_of_keys(block), "block": block})]

    def subjects_in_batch(self, batch: str) -> Iterator[str]:
        """It holds no cursor between pages, so the caller may pause."""
        self._index.write()
        query = "SELECT DISTINCT subject FROM imports WHERE batch = ? AND subject > ? ORDER BY subject LIMIT ?"
        page = [""]
        while page := [name for (name,) in self._db.execute(query, (batch, page[-1], _PAGE_ROWS))]:
            yield from page

    def document(self, subject: str) -> State | None:
        """As its last record has it."""
        found = self._db.execute(database.LATEST_VERSION, (subject,)).fetchone()
        return document_in(found[1]) if found else None

    def _add_to_index(self, row: Row, entries: RowEntries) -> int:
        """For the row that has just been given the last id. Returns its document's seq, or 0."""
        index, seq = self._index, 0
        if document := row.document():
            seq = index.seq_of(row.subject) if document["version"] > 1 else 0
            is_first = not seq  # after a restore, a first version is not 1
            seq = seq or self._new_seq(row)
            index.document(row.subject, seq, self._last_id, entries.document, is_first=is_first)
        elif row.type in NEWS:
            index.attention.touched.add(row.subject)
        if entries.rejection:
            index.rejection(seq or index.seq_of(row.subject), *entries.rejection)
        if (delivery := row.delivery).origin != "webhook":
            index.imports.add(row, self._last_id, entries)
        elif row.type in ("event", "notice"):
            index.arrivals[delivery.app, row.event_type].append(delivery.received_at)
        match row.type:
            case "event":
                pass
            case "notice":
                index.notice(self._new_seq(row), self._last_id, row.delivery.app, entries)
                if row.event_type == emails.FAILED:
                    index.attention.stale.add(row.subject)
            case "dead":
                index.dead_letter(self._new_seq(row), self._last_id, row)
            case "resolved":
                index.resolved(row)
            case "action":
                index.action(self._new_seq(row), self._last_id, row, entries)
            case "action-undone":
                index.action_undone(self._last_id, row)
            case "block" | "undone-batch":
                self.has_marks = True
            case "rules" if row.name == "all":
                self.progress.oldest_rules = row.rules
            case "rules":
                self.progress.rederived_to = f"{row.rules} {row.subject}"
        return seq

    def _begin(self) -> None:
        if not self._db.in_transaction:
            self._db.execute("BEGIN")

    def _new_seq(self, row: Row) -> int:
        progress = self.progress
        progress.last_seq = max(progress.last_seq + 1, row.written_at << 10)
        return progress.last_seq << PARTITION_BITS | self.partition

    def _idle_reader(self) -> sqlite3.Connection | None:
        try:
            return self._readers.get_nowait()
        except Empty:
            return None
