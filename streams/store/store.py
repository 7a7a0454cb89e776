"""A worker's store: one file for each partition that it holds, in `store/` under its data directory."""

import asyncio
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import zstandard

from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.topics import partition_for
from fiscalstream.logs import log
from fiscalstream.settings import MIB
from streams.store import database
from streams.store.entries import entries_of
from streams.store.partition import PartitionStore
from streams.store.row import decode

_STORE, _ASIDE, _CORRUPT = "store", "store.set-aside", "condemned"
_SINGLE_FILE = "table.sqlite3"  # layout 1, which held all partitions
_CHECKED_AT_START = 256 * MIB  # a larger store would hold up the start. Damage in it is found when a read meets it.
_CACHE_BYTES = 32 * MIB
_UNCOMMITTED_BYTES = 16 * MIB  # of rows and records: it bounds what the indexes hold in memory


class Store(dict[int, PartitionStore]):
    """By partition. Asking for one that is not there makes it, empty."""

    def __init__(self, directory: Path, installation: Installation) -> None:
        """Blocks while it checks and migrates the files. A store that cannot be trusted is set aside."""
        self.directory, self._installation, self._home = directory, installation, directory / _STORE
        if fault := self._fault():
            self._set_aside(fault)
        self._home.mkdir(exist_ok=True)
        if (self._home / _SINGLE_FILE).exists():
            self._split_single_file()
        for path in self._home.glob("partition-*.sqlite3"):
            self[int(path.stem.removeprefix("partition-"))]

    def __missing__(self, partition: int) -> PartitionStore:
        path = self._home / f"partition-{partition}.sqlite3"
        db = database.open_for_writing(
            path, self._installation.history_id, _CACHE_BYTES // self._installation.partitions
        )
        self[partition] = opened = PartitionStore(path, partition, db)
        return opened

    def commit(self) -> None:
        for partition in self.values():
            partition.commit()

    def commit_if_large(self) -> None:
        if sum([partition.uncommitted for partition in self.values()]) > _UNCOMMITTED_BYTES:
            self.commit()

    async def drop(self, partition: int) -> None:
        """Deletes the partition's file."""
        dropped = self.pop(partition)
        dropped.close()
        with dropped.path.open("rb") as file:
            _delete(self._home, dropped.path.name + "*")
            await asyncio.to_thread(file.close)  # the last close frees the blocks, which is slow for a large file

    def close(self) -> None:
        while self:
            self.popitem()[1].close()

    def _fault(self) -> str | None:
        if (self._home / _CORRUPT).exists():
            return "is damaged"
        paths = list(self._home.glob("*.sqlite3"))
        is_small = sum(path.stat().st_size for path in paths) <= _CHECKED_AT_START
        faults = (database.fault_of(path, self._installation.history_id, check_pages=is_small) for path in paths)
        return next(filter(None, faults), None)

    def _set_aside(self, fault: str) -> None:
        shutil.rmtree(self.directory / _ASIDE, ignore_errors=True)
        self._home.rename(self.directory / _ASIDE)
        log.warning(f"The store {fault}. It is set aside and will be restored from the changelog", kept_in=_ASIDE)

    def _split_single_file(self) -> None:
        """Moves the rows of layout 1 into partitions' files. If that is interrupted, it begins again."""
        log.info("Migrating the store, once. The worker joins its group afterwards")
        _delete(self._home, "partition-*")
        try:
            with closing(sqlite3.connect(self._home / _SINGLE_FILE)) as old:
                for subject, value in old.execute("SELECT subject, value FROM rows ORDER BY id"):
                    row, partition = decode(value), partition_for(subject.encode(), self._installation.partitions)
                    self[partition].append([(value, row, entries_of(row))])
                    self.commit_if_large()
                for partition, end, checksum in old.execute("SELECT part, end, checksum FROM progress"):
                    self[partition].continue_from(end, checksum)
        except (sqlite3.DatabaseError, zstandard.ZstdError) as error:
            mark_if_corrupt(self.directory, error)
            raise
        finally:
            self.close()
        _delete(self._home, _SINGLE_FILE + "*")


def mark_if_corrupt(directory: Path, error: BaseException) -> None:
    """Has the next start set the store aside, where `error` says that its contents are bad."""
    if database.is_damage(error):
        (directory / _STORE / _CORRUPT).touch()


def _delete(directory: Path, pattern: str) -> None:
    for path in sorted(directory.glob(pattern)):
        path.unlink()
