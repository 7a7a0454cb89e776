"""Actions, as first stored, still give the same answers. And a store from before them is migrated in place."""

import sqlite3
from contextlib import closing

import pytest

from fiscalstream.lifecycle.fields import BLANK
from streams.store import database, row
from streams.store.store import Store
from tests.stored.test_format_1 import holds
from tests.stored.test_format_3 import KEPT, opened
from tests.support.desk import answers, play_events, reasons, subject


@KEPT
async def test_format_4_opens_whole_and_goes_on(tmp_path, kept):
    table, expected = await opened("format-4", tmp_path, kept)
    assert holds(await answers(table), expected)

    (dismissal,) = (one for one in expected["dismissals"] if one["subject"] == subject(2))
    await table.desk.undo("dismissals", dismissal["id"])
    assert (await reasons(table))["N2"] == "open_rejection"


async def test_a_store_from_before_actions_is_migrated_in_place(table, tmp_path):
    await play_events(table)
    expected, indexed = await answers(table), counts_and_emails(table)
    table.store.close()
    (tmp_path / "old" / "store").mkdir(parents=True)
    for path in (table.store.directory / "store").glob("*.sqlite3"):
        with pytest.MonkeyPatch.context() as earlier:
            earlier.setattr(database, "MIGRATIONS", {n: database.MIGRATIONS[n] for n in (2, 3, 4)})
            with closing(database.open_for_writing(tmp_path / "old" / "store" / path.name, "test", 1024)) as old:
                copy_into(old, path)
    table.store = Store(tmp_path / "old", table.installation)
    assert await answers(table) == expected
    assert counts_and_emails(table) == indexed
    assert all([*(expected[name] for name in ("attention", "names", "by_id")), *indexed])


def counts_and_emails(table):
    table.store.commit()
    return [
        sorted(found for store in table.store.values() for found in store._db.execute(f"SELECT * FROM {rows}"))
        for rows in ("counts WHERE n", "emails")
    ]


def copy_into(old: sqlite3.Connection, path):
    """All that the earlier layout held and that the migration reads or keeps."""
    old.execute("ATTACH ? AS new", (str(path),))
    old.execute("DELETE FROM progress")
    for name in ("progress", "rows", "documents", "notices", "dead_letters", "issuers", "books", "numbers"):
        old.execute(f"INSERT INTO main.{name} SELECT * FROM new.{name}")
    old.execute("INSERT INTO main.counts SELECT app, kind, status, sum(n) FROM new.counts GROUP BY 1, 2, 3")
    for part in ("data", "idx"):
        old.execute(f"INSERT OR REPLACE INTO main.notice_terms_{part} SELECT * FROM new.notice_terms_{part}")
    old.execute(
        "INSERT INTO main.attention (seq, since, why, offline, app) "
        "SELECT seq, 0, why, offline, app FROM new.attention WHERE why != 'email_failed'"
    )


def test_a_new_field_of_the_document_comes_with_a_new_format():
    assert (row.FORMAT, len(BLANK)) == (4, 40)
