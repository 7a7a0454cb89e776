"""The archive's reports, rows and hops, as first stored, still give the same answers."""

import json
import zipfile
from base64 import b64decode
from pathlib import Path

import pytest

from fiscalstream.filters import BookFilters, DocumentFilters
from streams.queries import books
from streams.store import database
from tests.stored.test_format_1 import holds
from tests.support import files
from tests.support.table import TOPICS, Table


async def answers(table):
    documents = sorted(await table.listed("documents", DocumentFilters), key=lambda one: one["subject"])
    arrival = dict.fromkeys(("version", "updated_at", "status_since"))
    return {
        "documents": [one | arrival for one in documents],
        "books": [*map(json.loads, (await books.summaries(table.queries.router, "2026-12", BookFilters())).items)],
        "attention": dict(await table.queries.attention_counts()),
        "imports": await table.queries.imports(None),
    }


KEPT = pytest.mark.parametrize("kept", [("deliveries", "rows"), ("deliveries",)], ids=["restored", "rebuilt"])


async def opened(sample, tmp_path, kept):
    """A table that has those of the sample's topics, and what the queries answered then."""
    with zipfile.ZipFile(Path(__file__).with_name(sample) / "topics.zip") as archive:
        stored, expected = (json.loads(archive.read(f"{name}.json")) for name in ("topics", "answers"))
    table = Table(tmp_path, partitions=2)
    for name in kept:
        for partition, table.clock, key, value, headers in stored[name]:
            headers = [(header, b64decode(text)) for header, text in headers]
            table.append(getattr(TOPICS, name), partition, b64decode(key), b64decode(value), headers)
    table.start()
    await table.run()
    return table, expected


@KEPT
async def test_format_3_opens_whole_and_goes_on(tmp_path, kept):
    table, expected = await opened("format-3", tmp_path, kept)
    assert table.reasons() == []
    assert holds(await answers(table), expected)

    await table.run(files.batch("a", 22).undone())
    assert [one["id"] for one in (await answers(table))["documents"]] == ["D1", "D11", "D2", "D3"]


def test_a_store_from_before_the_archive_is_migrated_in_place(tmp_path):
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr(database, "MIGRATIONS", {2: database.MIGRATIONS[2]})
        db = database.open_for_writing(tmp_path / "store", "test", 1024)
    db.execute("INSERT INTO attention VALUES (1, 2, 'flagged', 0, 'shop', NULL, NULL, NULL, NULL)")
    db.close()
    with pytest.MonkeyPatch.context() as earlier:
        earlier.setattr(database, "MIGRATIONS", {n: database.MIGRATIONS[n] for n in (2, 3)})
        db = database.open_for_writing(tmp_path / "store", "test", 1024)
    assert db.execute("SELECT why, xml_due FROM attention").fetchall() == [("flagged", None)]
    db.close()
