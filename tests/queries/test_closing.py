"""A month's amounts, the causes of its unused numbers, and the keys behind its counts."""

import orjson

from fiscalstream.filters import BookFilters, BookKeyFilters, DocumentFilters
from streams.queries import books, closing
from tests.support import files
from tests.support.build import ISSUER, key
from tests.support.desk import note, rejected, subject, void


async def only_book(table):
    (book,), _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    return book


async def keys(table, **filters):
    found, cursor = [], None
    while True:
        items, cursor = await closing.keys(
            table.queries.router, "2026-12", BookKeyFilters(limit=2, cursor=cursor, **filters)
        )
        found += map(orjson.loads, items)
        if cursor is None:
            return found


def xml(n, **changes):
    return files.held(files.link(subject(n), key(n, "nfce")), f"x{n}", **changes)


async def test_amounts_leave_out_canceled_notes_and_keep_entries_apart(table):
    await table.run(*map(note, range(1, 6)), note(2, "Cancelada"))
    await table.run(xml(1, total="0.10"), xml(2), xml(3, total="7.00", is_entry=True), xml(4, total="0.20"))
    book = await only_book(table)
    assert (book.totals, book.without_xml) == ({"exit": "0.30", "entry": "7.00"}, 1)
    assert [row["id"] for row in await keys(table, without_xml=True)] == ["N5"]


async def test_every_unused_number_has_its_cause(table):
    await table.run(note(1), rejected(3), rejected(4, "539 - Duplicidade"), rejected(6), note(12))
    await table.run(files.void(files.batch("old"), 9, 10))
    action = await void(table, 6, 7)
    assert [one.model_dump(exclude_defaults=True) for one in (await only_book(table)).unused] == [
        {"first": 2, "last": 2, "cause": "never_seen"},
        {"first": 3, "last": 3, "cause": "rejected", "subjects": [subject(3)]},
        {"first": 4, "last": 4, "cause": "doubtful", "subjects": [subject(4)]},
        {"first": 5, "last": 5, "cause": "never_seen"},
        {"first": 6, "last": 7, "cause": "voided", "protocol": "135", "action": action.id},
        {"first": 8, "last": 8, "cause": "never_seen"},
        {"first": 9, "last": 10, "cause": "voided", "protocol": "150", "batch": "old"},
        {"first": 11, "last": 11, "cause": "never_seen"},
    ]


async def test_each_count_equals_its_list_and_the_lists_are_the_exports_rows(table):
    reissued = note(1, event_id="again", ChaveAcesso=key(7, "nfce"))
    same_number = note(8, ChaveAcesso=key(2, "nfce", noise=1))
    await table.run(
        note(1), note(1, "Cancelada"), reissued, note(2), same_number, rejected(3), rejected(4, "302 - Denegado")
    )
    await table.run(*(note(n, kind="nfse", ChaveAcesso=None) for n in range(3)), note(1, kind="nfe"))
    found, _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    assert [book.counts for book in found if book.kind == "nfce"] == [{"authorized": 3, "canceled": 1, "rejected": 1}]
    for book in found:
        for status, count in book.counts.items():
            of = {"kind": book.kind, "state": book.state or "-", "series": book.series or "-"}
            assert [row["status"] for row in await keys(table, status=status, **of)] == [status] * count
    assert await keys(table) == [
        row async for page in books.rows(table.queries.router, "2026-12", BookFilters()) for row in page
    ]


async def test_an_issuer_has_the_name_in_its_latest_note_in_any_order(table):
    await table.run(note(1, DataEmissao="2026-12-20T00:00:00Z"), note(2), xml(1, issuer_name="Casa Nova"))
    await table.queries.issuer_names()
    await table.run(xml(2, issuer_name="Casa Velha"))
    assert await table.queries.issuer_names() == {ISSUER: "Casa Nova"}


async def test_an_id_is_found_as_it_is_or_in_any_letter_case(table):
    await table.run(note(1, Id="Ação-1"), note(2, Id="AÇÃO-1"))
    assert [one["id"] for one in await table.listed("documents", DocumentFilters, id="Ação-1")] == ["Ação-1"]
    assert len(await table.listed("documents", DocumentFilters, id_any_case="ação-1")) == 2
