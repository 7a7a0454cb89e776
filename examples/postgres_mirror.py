"""Keeps a PostgreSQL database in step with Fiscalstream over HTTP, applying each change exactly once.

    pip install 'psycopg[binary]'
    python examples/postgres_mirror.py postgresql:///erp

Kill it whenever you like. The cursor is stored in the same transaction as a change's effects, so no change
is skipped, and the version stored beside each document identifies the repeats.
"""

import argparse
import asyncio
import sys
from contextlib import suppress

import psycopg

import fiscalstream

SCHEMA = """
CREATE TABLE IF NOT EXISTS documents (
    subject text PRIMARY KEY, version bigint NOT NULL, status text NOT NULL, clearance text NOT NULL
);
-- Stands for whatever must not happen twice, such as a stock movement.
CREATE TABLE IF NOT EXISTS journal (subject text NOT NULL, version bigint NOT NULL, was text, became text NOT NULL);
CREATE TABLE IF NOT EXISTS progress (is_only_row boolean PRIMARY KEY CHECK (is_only_row), cursor text NOT NULL);
"""
UPSERT_IF_NEWER = """
INSERT INTO documents VALUES (%(subject)s, %(version)s, %(status)s, %(clearance)s)
ON CONFLICT (subject) DO UPDATE
SET version = excluded.version, status = excluded.status, clearance = excluded.clearance
WHERE documents.version < excluded.version
"""
STORE_CURSOR = "INSERT INTO progress VALUES (true, %s) ON CONFLICT (is_only_row) DO UPDATE SET cursor = excluded.cursor"


async def apply(db: psycopg.AsyncConnection, change: fiscalstream.Change, cursor: str | None) -> None:
    document = change.document
    async with db.transaction():
        if (await db.execute(UPSERT_IF_NEWER, document.model_dump())).rowcount:
            entry = document.subject, document.version, change.previous_status, document.status
            await db.execute("INSERT INTO journal VALUES (%s, %s, %s, %s)", entry)
        await db.execute(STORE_CURSOR, [cursor])


async def mirror(database: str) -> None:
    # Without autocommit, the first statement would open a transaction, and `apply` would only make savepoints in it.
    async with await psycopg.AsyncConnection.connect(database, autocommit=True) as db, fiscalstream.Client() as client:
        await db.execute(SCHEMA)
        stored = await (await db.execute("SELECT cursor FROM progress")).fetchone()
        changes = client.changes(cursor=stored[0] if stored else None)
        async for change in changes:
            await apply(db, change, changes.cursor)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Mirror every document into PostgreSQL.")
    parser.add_argument("database", help="a connection string; give its password in PGPASSWORD or ~/.pgpass")
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(mirror(parser.parse_args().database))
    except (fiscalstream.FiscalstreamError, psycopg.OperationalError) as error:
        sys.exit(str(error))
