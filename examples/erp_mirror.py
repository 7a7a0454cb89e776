"""Keeps an ERP's SQLite database in step with Fiscalstream, applying each change exactly once.

    python examples/erp_mirror.py erp.db

Kill it whenever you like. Kafka then hands some changes over again, and the version stored beside
each document, in the same transaction as the change's effects, identifies the repeats.
"""

import argparse
import asyncio
import sqlite3
import sys
from contextlib import aclosing, closing, suppress

import fiscalstream

SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS documents (
    subject TEXT PRIMARY KEY, version INTEGER NOT NULL, status TEXT NOT NULL, clearance TEXT NOT NULL, access_key TEXT
);
-- Stands for whatever must not happen twice, such as a stock movement.
CREATE TABLE IF NOT EXISTS journal (subject TEXT NOT NULL, version INTEGER NOT NULL, was TEXT, became TEXT NOT NULL);
"""
UPSERT_IF_NEWER = """
INSERT INTO documents VALUES (:subject, :version, :status, :clearance, :access_key)
ON CONFLICT (subject) DO UPDATE
SET version = :version, status = :status, clearance = :clearance, access_key = :access_key
WHERE documents.version < :version
"""


def apply(db: sqlite3.Connection, change: fiscalstream.Change) -> None:
    document = change.document
    with db:  # one transaction
        if db.execute(UPSERT_IF_NEWER, document.model_dump()).rowcount:
            entry = document.subject, document.version, change.previous_status, document.status
            db.execute("INSERT INTO journal VALUES (?, ?, ?, ?)", entry)


async def mirror(path: str, group: str) -> None:
    with closing(sqlite3.connect(path)) as db:
        db.executescript(SCHEMA)
        async with aclosing(fiscalstream.subscribe(group)) as changes:
            async for change in changes:
                apply(db, change)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Mirror every document into SQLite.")
    parser.add_argument("database")
    parser.add_argument("--group", default="erp-mirror", help="one group per database; a new group reads everything")
    arguments = parser.parse_args()
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(mirror(arguments.database, arguments.group))
    except fiscalstream.FiscalstreamError as error:
        sys.exit(str(error))
