"""No question ends a worker, or keeps one of its threads for long."""

import sqlite3

import pytest

from fiscalstream.filters import DocumentFilters
from streams.queries import local_queries
from streams.queries.views import documents
from tests.support.build import result

SINCE = "2020-01-01T00:00:00Z"


@pytest.mark.parametrize("arguments", [{}, {"subject": None}, {"subject": ["x"]}, {"subject": "x", "more": 1}])
async def test_a_malformed_question_is_an_error_and_no_exit(table, monkeypatch, arguments):
    exits = []
    monkeypatch.setattr("streams.runtime.fatal.die", exits.append)
    try:
        assert await table.queries.router.local.answer("document", [0], arguments) == []
    except (TypeError, sqlite3.Error):
        assert exits == []


@pytest.mark.parametrize(("few", "pages"), [(2000, 1), (0, 7)], ids=["few matches", "many matches"])
async def test_updated_since_looks_at_a_bounded_number_of_documents_and_misses_none(table, monkeypatch, few, pages):
    monkeypatch.setattr(local_queries, "_MOST_SKIPPED", 10)
    monkeypatch.setattr(documents, "_FEW", few)
    for n in range(70):
        table.clock += 1
        await table.run(result(n, "Negada" if n > 63 else "Autorizada", "dce", f"D{n}"))
    found, cursor = [], None
    while not found or cursor:
        page = await table.queries.documents(DocumentFilters(updated_since=SINCE, status="rejected", cursor=cursor))
        found, cursor = [*found, page.items], page.next
    assert (len(found), sum(map(len, found))) == (pages, 6)
