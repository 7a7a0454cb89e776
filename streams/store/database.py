"""A partition's SQLite file: opening it, migrating it in place, and telling whether it can be trusted.

Each script in migrations/ takes a file to the layout whose number begins its name. A file gets those
that it lacks when it is opened, so a new table or index restores nothing.
"""

import sqlite3
from contextlib import closing
from functools import cache
from importlib.resources import files
from pathlib import Path

import orjson
import zstandard

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import MIB
from streams.store import entries
from streams.store.row import decode, document_in

MIGRATIONS = {int(script.name[:4]): script.read_text() for script in (files(__package__) / "migrations").iterdir()}
# The seq of a subject's document, and the row that published its last version.
LATEST_VERSION = "SELECT seq, value FROM rows WHERE subject = ? AND seq ORDER BY offset DESC LIMIT 1"
_PAGE_BYTES = 8192


class ForeignStoreError(Exception):
    """The store is not a copy of this changelog: mark it corrupt and exit."""


def open_for_writing(path: Path, installation_id: str, cache_bytes: int) -> sqlite3.Connection:
    """Creates the file if there is none."""
    db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    if not _layout(db):
        # With no wait for the disk, since a rebalance waits for new stores. If the power cuts it, it reads as damaged.
        db.execute("PRAGMA synchronous = OFF")
        with closing(sqlite3.connect(":memory:")) as new:
            new.deserialize(_empty_store(max(MIGRATIONS)))
            new.execute("INSERT INTO installation VALUES (?)", (installation_id,))
            new.commit()
            new.backup(db)
    # NORMAL may lose the last commits with the power, never the file. The changelog has them.
    db.executescript(
        f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = {-cache_bytes // 1024}; "
        f"PRAGMA wal_autocheckpoint = 2048; PRAGMA journal_size_limit = {16 * MIB}"
    )
    _migrate(db, max(MIGRATIONS))
    return db


@cache
def _empty_store(layout: int) -> bytes:
    """Copying it is much quicker than running every migration."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        db.execute(f"PRAGMA page_size = {_PAGE_BYTES}")
        _migrate(db, layout)
        return db.serialize()


def _layout(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _migrate(db: sqlite3.Connection, to: int) -> None:
    for function in (_terms_of_document, _contents_of_document, _count_of_document, _count_of_notice, _email_in):
        db.create_function(function.__name__.removeprefix("_"), 1, function)
    for number, script in sorted(MIGRATIONS.items()):
        if _layout(db) < number <= to:
            db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


def _terms_of_document(row: bytes) -> str:
    found = entries.of_document(document_in(row))
    return found.terms if found else ""


def _contents_of_document(row: bytes) -> str:
    found = entries.of_document(document_in(row))
    return orjson.dumps(
        [(found.counted_as[0], *entries.contents_of(key)) for key in found.with_xml] if found else []
    ).decode()


def _count_of_document(row: bytes) -> str:
    found = entries.of_document(document_in(row))
    return orjson.dumps(found and found.counted_as).decode()


def _count_of_notice(row: bytes) -> str:
    notice = decode(row)
    return orjson.dumps((notice.delivery.app, entries.entries_of(notice).notice_issuer)).decode()


def _email_in(row: bytes) -> str | None:
    email = entries.entries_of(decode(row)).email
    return email and orjson.dumps(list(email)).decode()


def open_for_reading(path: Path) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", isolation_level=None, check_same_thread=False, uri=True)
    db.execute("PRAGMA cache_size = -512")
    return db


def fault_of(path: Path, installation_id: str, *, check_pages: bool) -> str | None:
    """Why the file cannot be used, if it cannot."""
    try:
        with closing(sqlite3.connect(path)) as db:
            if (layout := _layout(db)) > max(MIGRATIONS):
                return "has the layout of a later release"
            if layout and db.execute("SELECT id FROM installation").fetchone() != (installation_id,):
                return "belongs to another installation"
            if check_pages and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return "is damaged"
    except sqlite3.Error as error:
        if not is_damage(error) and error.sqlite_errorname != "SQLITE_ERROR":  # that one: a table is gone
            raise
        return "is damaged"
    return None


def is_damage(error: BaseException) -> bool:
    name = getattr(error, "sqlite_errorname", None) or ""
    is_corrupt = name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))
    return is_corrupt or isinstance(error, ForeignStoreError | zstandard.ZstdError)


def disk_trouble(directory: Path, error: BaseException) -> NeedsOperatorError | None:
    """The cause in an operator's words, where `error` comes from the store's disk."""
    name = getattr(error, "sqlite_errorname", None) or ""
    if name == "SQLITE_FULL":
        cause = "is full"
    elif name.startswith("SQLITE_IOERR"):  # a quota, a limit on file size and a full disk under the WAL's index
        cause = "is full or failing"
    else:
        return None
    return NeedsOperatorError(
        f"the disk of the store in {directory} {cause} ({name}): free space there, or give the worker "
        "another --data-dir. Nothing is lost, since the store is restored from Kafka"
    )
