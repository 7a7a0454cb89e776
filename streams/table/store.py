"""The table's rows in SQLite: a cache of the changelog that holds confirmed rows only.

Rows, indexes and the changelog offset share one transaction, so after a crash the file is the
changelog up to some offset. The transaction stays open over many batches: the agent sees into it,
and a view on another connection calls `commit` first.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from zlib import crc32

import orjson

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.lifecycle.fields import State
from fiscalstream.settings import MIB
from streams.table import database
from streams.table.index import PARTITION_BITS, Index
from streams.table.row import Row, decode, document_in, expected_position

_UNCOMMITTED_BYTES = 8 * MIB  # of rows and records: it bounds what the index holds in memory
_PAGE_ROWS = 1000


@dataclass(slots=True)
class Progress:
    """How far the store has come in one partition. See schema.sql."""

    end: int = 0
    checksum: int = 0
    last_offset: int = -1
    last_seq: int = 0


class Store:
    """For the event loop's thread alone. After any error from a method, exit."""

    def __init__(self, directory: Path, installation_id: str) -> None:
        self.directory = directory
        self._db = db = database.open_for_writing(directory, installation_id)
        self._index = Index(db)
        self.progress: defaultdict[int, Progress] = defaultdict(
            Progress, {n: Progress(*rest) for n, *rest in db.execute("SELECT * FROM progress")}
        )
        self._last_id: int = db.execute("SELECT coalesce(max(id), 0) FROM rows").fetchone()[0]
        self._taken: list[tuple[int, str, int, str, int, bytes]] = []
        self._uncommitted = 0

    def restore(self, partition: int, records: Iterable[tuple[int, bytes]]) -> None:
        """Takes in changelog records by offset, in order. Those that it has seen may come again."""
        progress = self.progress[partition]
        for offset, value in records:
            if offset > progress.end:
                raise NeedsOperatorError(
                    f"partition {partition} of the changelog lacks offsets {progress.end} to {offset - 1}: "
                    "restore that topic, or rebuild it as docs/going-live.md describes"
                )
            if offset == progress.end:
                self._take(partition, decode(value) if expected_position(value) == offset else None, value)
            elif offset == progress.end - 1 and crc32(value) != progress.checksum:
                raise database.ForeignStoreError
        self._insert()

    def append(self, partition: int, rows: list[tuple[Row, bytes]]) -> None:
        """Takes in rows, with their bytes, that the broker has confirmed at the store's end."""
        for row, value in rows:
            self._take(partition, row, value)
        self._insert()

    def commit(self) -> None:
        if self._db.in_transaction:
            self._insert()
            self._index.write()
            progress = [(partition, *astuple(progress)) for partition, progress in self.progress.items()]
            self._db.executemany("INSERT OR REPLACE INTO progress VALUES (?, ?, ?, ?, ?)", progress)
            self._db.commit()
            self._uncommitted = 0

    def close(self) -> None:
        self.commit()
        self._db.close()

    def rows(self, subject: str) -> Iterator[Row]:
        """In the order written, without dead letters."""
        query = "SELECT value FROM rows WHERE subject = ? AND type NOT IN ('dead', 'resolved') ORDER BY offset"
        for (value,) in self._db.execute(query, (subject,)):
            yield decode(value)

    def known(self, subjects: list[str]) -> set[str]:
        """Those of the subjects that have a row."""
        query = "SELECT name.value FROM json_each(?) name WHERE EXISTS (SELECT 1 FROM rows WHERE subject = name.value)"
        return {subject for (subject,) in self._db.execute(query, (orjson.dumps(subjects).decode(),))}

    def row_at(self, subject: str, offset: int) -> Row | None:
        found = self._db.execute(
            "SELECT value FROM rows WHERE subject = ? AND offset = ?", (subject, offset)
        ).fetchone()
        return decode(found[0]) if found else None

    def event_after(self, subject: str, offset: int) -> Row | None:
        """For a walk that pauses between rows, and so may hold no cursor."""
        query = "SELECT value FROM rows WHERE subject = ? AND offset > ? AND type = 'event' ORDER BY offset LIMIT 1"
        found = self._db.execute(query, (subject, offset)).fetchone()
        return decode(found[0]) if found else None

    def pages(self, offsets: range, is_wanted: Callable[[str], bool]) -> Iterator[list[Row]]:
        """The wanted subjects' rows at these offsets, as written. It reads the whole table, a little for each page."""
        query = "SELECT subject, value FROM rows WHERE id > ? AND id <= ? AND offset >= ? AND offset < ? ORDER BY id"
        for after in range(0, self._last_id, _PAGE_ROWS):
            found = self._db.execute(query, (after, after + _PAGE_ROWS, offsets.start, offsets.stop))
            yield [decode(value) for subject, value in found if is_wanted(subject)]

    def document(self, subject: str) -> State | None:
        """As its last record has it."""
        query = "SELECT value FROM rows WHERE subject = ? AND seq ORDER BY offset DESC LIMIT 1"
        found = self._db.execute(query, (subject,)).fetchone()
        return document_in(found[0]) if found else None

    def dead_letter(self, subject: str, name: str) -> str | None:
        """`dead`, `resolved`, or None where there has never been one."""
        query = "SELECT iif(resolved, 'resolved', 'dead') FROM dead_letters WHERE subject = ? AND name = ?"
        found = self._db.execute(query, (subject, name)).fetchone()
        return found[0] if found else None

    def _take(self, partition: int, row: Row | None, value: bytes) -> None:
        """Moves past one changelog record. `row` is None for a void one."""
        if not self._db.in_transaction:
            self._db.execute("BEGIN")
        progress = self.progress[partition]
        progress.end += 1
        progress.checksum = crc32(value)
        if row is not None:
            self._last_id += 1
            progress.last_offset = row.offset
            self._taken.append((self._last_id, row.subject, row.offset, row.type, self._indexed(partition, row), value))
            self._uncommitted += len(row.record) + len(value)
            if self._uncommitted > _UNCOMMITTED_BYTES:
                self.commit()

    def _insert(self) -> None:
        self._db.executemany("INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?)", self._taken)
        self._taken = []

    def _indexed(self, partition: int, row: Row) -> int:
        """Tells the index of the row that is about to get the last id. Returns its document's seq, or 0."""
        seq = 0
        if row.type in ("event", "notice"):
            self._index.arrival(partition, row)
        if document := row.document():
            seq = self._new_seq(partition, row) if document["version"] == 1 else self._index.seq_of(row.subject)
            self._index.document(seq, self._last_id, document)
        elif row.type == "notice":
            self._index.notice(self._new_seq(partition, row), self._last_id, row.notice_head())
        elif row.type == "dead":
            self._db.execute(
                "INSERT INTO dead_letters (seq, row, app, subject, name) VALUES (?, ?, ?, ?, ?)",
                (self._new_seq(partition, row), self._last_id, row.delivery.app, row.subject, row.name),
            )
        elif row.type == "resolved":
            self._db.execute(
                "UPDATE dead_letters SET resolved = 1 WHERE subject = ? AND name = ?", (row.subject, row.name)
            )
        return seq

    def _new_seq(self, partition: int, row: Row) -> int:
        progress = self.progress[partition]
        progress.last_seq = max(progress.last_seq + 1, row.written_at << 10)
        return progress.last_seq << PARTITION_BITS | partition
