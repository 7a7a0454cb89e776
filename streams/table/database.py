"""Opening the store's file, and setting aside one that cannot be trusted."""

import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

import zstandard

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.logs import log
from fiscalstream.settings import MIB

LAYOUT = 1  # of schema.sql and of what the index derives. A store with another is restored anew.
_STORE, _ASIDE, _FILE, _CONDEMNED = "store", "store.set-aside", "table.sqlite3", "condemned"
# A larger store would hold up the start. Damage in it is found when a read meets it.
_CHECKED_AT_START = 256 * MIB


class ForeignStoreError(Exception):
    """The store is not a copy of this changelog: condemn it and exit."""


def path_in(directory: Path) -> Path:
    return directory / _STORE / _FILE


def open_for_writing(directory: Path, installation_id: str) -> sqlite3.Connection:
    """This installation's store, or an empty one for the changelog to fill."""
    path = path_in(directory)
    if path.exists() and (fault := _fault(path, installation_id)):
        shutil.rmtree(directory / _ASIDE, ignore_errors=True)
        path.parent.rename(directory / _ASIDE)
        log.warning(f"The store {fault}. It is set aside and will be restored from the changelog", kept_in=_ASIDE)
    if not path.exists():
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
    db = sqlite3.connect(path, isolation_level=None)
    # NORMAL may lose the last commits with the power, never the file. The changelog has them.
    db.executescript(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; "
        f"PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = {64 * MIB}"
    )
    if db.execute("PRAGMA user_version").fetchone() == (0,):
        db.executescript(f"BEGIN; {files(__package__).joinpath('schema.sql').read_text()}")
        db.execute("INSERT INTO installation VALUES (?)", (installation_id,))
        db.execute(f"PRAGMA user_version = {LAYOUT}")
        db.commit()
    return db


def open_for_reading(directory: Path) -> sqlite3.Connection:
    db = sqlite3.connect(path_in(directory), isolation_level=None, check_same_thread=False)
    db.executescript("PRAGMA query_only = 1; PRAGMA cache_size = -8192")
    return db


def condemn_if_damaged(directory: Path, error: BaseException) -> None:
    """Has the next start set the store aside, where `error` says that its contents are bad."""
    if is_damage(error):
        path_in(directory).with_name(_CONDEMNED).touch()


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


def _fault(path: Path, installation_id: str) -> str | None:
    if path.with_name(_CONDEMNED).exists():
        return "is damaged"
    try:
        with closing(sqlite3.connect(path)) as db:
            if db.execute("PRAGMA user_version").fetchone() != (LAYOUT,):
                return "has the layout of another release"
            if db.execute("SELECT id FROM installation").fetchone() != (installation_id,):
                return "belongs to another installation"
            is_small = path.stat().st_size <= _CHECKED_AT_START
            if is_small and db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                return "is damaged"
    except sqlite3.Error as error:
        if not is_damage(error) and error.sqlite_errorname != "SQLITE_ERROR":  # that one: a table is gone
            raise
        return "is damaged"
    return None
