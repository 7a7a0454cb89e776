"""Raw deliveries on the ingress's own disk: the store behind both the spool and the quarantine."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.hosting import DiskUnavailableError
from fiscalstream.settings import MIB

SPOOL, QUARANTINE = "spool.sqlite3", "quarantine.sqlite3"
_COLUMNS = ", ".join(Delivery._fields)
# Leaves its transaction open, for the format to be set in it.
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS held (id INTEGER PRIMARY KEY AUTOINCREMENT, note TEXT NOT NULL, {_COLUMNS});
CREATE TABLE IF NOT EXISTS tally (app TEXT, note TEXT, n INTEGER, PRIMARY KEY (app, note));
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON held BEGIN
    INSERT INTO tally VALUES (new.app, new.note, 1) ON CONFLICT (app, note) DO UPDATE SET n = n + 1;
END;
CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON held BEGIN
    UPDATE tally SET n = n - 1 WHERE app = old.app AND note = old.note;
END;
"""
_PAGE_ROWS, _PAGE_BYTES = 500, 2 * MIB


class Entry(NamedTuple):
    id: int
    note: str
    delivery: Delivery


class DiskQueue:
    """A queue in SQLite that several processes may share. Every call blocks, so keep it off the loop."""

    FORMAT = 1

    def __init__(self, path: Path, limit_mib: float) -> None:
        """Raises DiskUnavailableError on a full disk, and NeedsOperatorError for a damaged file or a later format."""
        self.path, self.limit = path, int(limit_mib * MIB)
        with ExitStack() as on_failure:
            try:
                self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=3)
                on_failure.callback(self._db.close)
                if (found := self._format()) > self.FORMAT:
                    raise NeedsOperatorError(f"{path} has format {found} and this release knows {self.FORMAT}: upgrade")
                if found == 0:
                    self._create()
                self._db.executescript(f"PRAGMA synchronous = FULL; PRAGMA journal_size_limit = {8 * MIB}")
                if self._format() < self.FORMAT:
                    self._migrate()
            except sqlite3.OperationalError as error:
                raise DiskUnavailableError(
                    f"{path} cannot be opened ({error}): free its disk, and check that this user may write there"
                ) from None
            except sqlite3.Error as error:
                raise NeedsOperatorError(
                    f"{path} cannot be opened ({error}): move the file away and keep it, "
                    "since it may hold acknowledged deliveries"
                ) from None
            on_failure.pop_all()

    def put(self, entries: Sequence[tuple[Delivery, str]]) -> int:
        """Stores deliveries with their notes, in order, while there is room, and says how many.

        On return those are synced to the disk. If it raises sqlite3.Error, none was stored.
        """
        with self._transaction():
            room, rows = self.limit - self.size(), []
            for delivery, note in entries:
                if room <= 0:
                    break
                room -= sum(map(len, delivery))
                rows.append((note, *delivery))
            marks = ", ?" * len(Delivery._fields)
            self._db.executemany(f"INSERT INTO held (note, {_COLUMNS}) VALUES (?{marks})", rows)
        return len(rows)

    def oldest(self, after: int = 0) -> list[Entry]:
        """The next deliveries with an id above `after`, as many as fit in a little memory."""
        query = f"SELECT id, note, {_COLUMNS} FROM held WHERE id > ? ORDER BY id LIMIT {_PAGE_ROWS}"
        page, size, rows = [], 0, self._db.execute(query, (after,))
        for number, note, *fields in rows:
            page.append(Entry(number, note, Delivery(*fields)))
            size += len(fields[0])
            if size > _PAGE_BYTES:
                break
        rows.close()
        return page

    def pages(self) -> Iterator[list[Entry]]:
        """Every entry, a page at a time. The caller may remove a page before asking for the next."""
        after = 0
        while page := self.oldest(after):
            after = page[-1].id
            yield page

    def remove(self, entries: Sequence[Entry]) -> None:
        with self._transaction():
            self._db.executemany("DELETE FROM held WHERE id = ?", [(entry.id,) for entry in entries])

    def remove_some(self, up_to: int) -> int:
        """Removes one page of entries with ids up to `up_to`, and returns how many. Takes no lock if there are none."""
        ids = self._db.execute(f"SELECT id FROM held WHERE id <= ? ORDER BY id LIMIT {_PAGE_ROWS}", (up_to,)).fetchall()
        if ids:
            with self._transaction():
                self._db.executemany("DELETE FROM held WHERE id = ?", ids)
        return len(ids)

    def counts(self) -> dict[tuple[str, str], int]:
        """The number of entries, by app and note."""
        return {(app, note): n for app, note, n in self._db.execute("SELECT * FROM tally WHERE n > 0")}

    def depth(self) -> int:
        return sum(self.counts().values())

    def size(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int(self._db.execute(query).fetchone()[0])

    def try_writing(self) -> None:
        """Raises sqlite3.Error unless the disk takes a write as large as an ordinary delivery's."""
        with self._transaction():
            self._db.execute("INSERT OR REPLACE INTO tally VALUES ('', zeroblob(16384), 0)")
        self._db.execute("DELETE FROM tally WHERE app = ''")

    def close(self) -> None:
        self._db.close()

    def _format(self) -> int:
        return int(self._db.execute("PRAGMA user_version").fetchone()[0])

    def _create(self) -> None:
        self._db.executescript(_SCHEMA)
        with self._db:
            if self._format() == 0:  # another process may have created and migrated it meanwhile
                self._db.execute("PRAGMA user_version = 1")

    def _migrate(self) -> None:
        """Takes a file of an earlier format to FORMAT. A subclass that raises FORMAT does that here."""

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield
