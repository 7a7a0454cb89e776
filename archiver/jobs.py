"""The files still to be downloaded. The list follows from the status topic, so each start builds it anew.

It is in SQLite only because a backlog may not fit in memory: nothing here is ever committed or read again.
"""

import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from fiscalstream.archive.reports import Link

LINK_SECONDS = 7 * 24 * 3600  # TF Fiscal's default
_AFTER_ALL_OTHERS = 100 * 365 * 24 * 3600
_LINK = ", ".join(Link._fields)
_SCHEMA = f"""
PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -16384;
CREATE TABLE jobs (
    id INTEGER PRIMARY KEY AUTOINCREMENT, {_LINK}, expires, failures, host, partition, offset,
    state,  -- new, running, retry, or reported while the document does not show the outcome yet
    due     -- the order of new jobs, when a retry may start, or when a reported job is forgotten
);
CREATE INDEX by_subject ON jobs (subject);
CREATE INDEX by_due ON jobs (state, host, due);
CREATE INDEX by_offset ON jobs (partition, offset);
BEGIN;
"""
_INSERT = f"INSERT INTO jobs VALUES (NULL, {'?, ' * len(Link._fields)} ?, 0, ?, ?, ?, 'new', ?)"
Waiting = Literal["new", "retry"]


class Job(NamedTuple):
    id: int
    link: Link
    expires: float  # judging by when the link came
    failures: int


class Jobs:
    """Times are seconds since the epoch. A change to a job that has been dropped meanwhile does nothing."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.unlink(missing_ok=True)
        path.touch(mode=0o600)  # it holds links
        self._db = sqlite3.connect(path, isolation_level=None)
        self._db.executescript(_SCHEMA)
        self._failure: sqlite3.Error | None = None

    def _run(self, statement: str, values: tuple[object, ...] = ()) -> list[Any]:
        """After one error, every call raises it. SQLite may have dropped jobs, and their offsets would be committed."""
        if self._failure is None:
            try:
                return self._db.execute(statement, values).fetchall()
            except sqlite3.Error as error:
                self._failure = error
        raise self._failure

    def want(
        self, subject: str, links: Mapping[Link, str], partition: int, offset: int, seen: float, now: float
    ) -> None:
        """Makes these links, each with its host, the subject's jobs. A known one keeps its state and its offset."""
        rows = self._run("SELECT id, access_key, kind, fingerprint FROM jobs WHERE subject = ?", (subject,))
        known = {row[1:]: row[0] for row in rows}
        expires = seen + LINK_SECONDS
        due = expires if expires > now else expires + _AFTER_ALL_OTHERS  # a dead link must not delay a live one
        for link, host in links.items():
            if (job_id := known.pop((link.access_key, link.kind, link.fingerprint), None)) is not None:
                self._run("UPDATE jobs SET digest = ? WHERE id = ?", (link.digest, job_id))
            else:
                self._run(_INSERT, (*link, expires, host, partition, offset, due))
        for job_id in known.values():
            self._run("DELETE FROM jobs WHERE id = ?", (job_id,))

    def take(self, state: Waiting, host: str, most: int, now: float) -> list[Job]:
        """New jobs come nearest to expiry first, and retries once they are due."""
        rows = self._run(
            f"SELECT id, {_LINK}, expires, failures FROM jobs "
            "WHERE state = ? AND host = ? AND due <= ? ORDER BY due LIMIT ?",
            (state, host, now if state == "retry" else float("inf"), most),
        )
        jobs = [Job(job_id, Link(*link), expires, failures) for job_id, *link, expires, failures in rows]
        for job in jobs:
            self._run("UPDATE jobs SET state = 'running' WHERE id = ?", (job.id,))
        return jobs

    def retry(self, job: Job, at: float) -> None:
        self._run("UPDATE jobs SET state = 'retry', due = ?, failures = failures + 1 WHERE id = ?", (at, job.id))

    def reported(self, job: Job, keep_until: float) -> None:
        self._run("UPDATE jobs SET state = 'reported', due = ? WHERE id = ?", (keep_until, job.id))

    def forget_reported(self, now: float) -> None:
        self._run("DELETE FROM jobs WHERE state = 'reported' AND due < ?", (now,))

    def first_offset(self, partition: int) -> int | None:
        """The offset to commit: reading the partition from here on finds all of its open jobs again."""
        ((offset,),) = self._run("SELECT min(offset) FROM jobs WHERE partition = ?", (partition,))
        return None if offset is None else int(offset)

    def count(self, state: Waiting) -> int:
        return int(self._run("SELECT count(*) FROM jobs WHERE state = ?", (state,))[0][0])

    def clear(self) -> None:
        self._run("DELETE FROM jobs")

    def close(self) -> None:
        self._db.close()
        self._path.unlink(missing_ok=True)
