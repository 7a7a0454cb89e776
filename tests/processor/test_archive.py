"""What the workers make of the archiver's reports and of imports."""

import time
from itertools import permutations

import orjson
import pytest

from fiscalstream.archive.reports import file_in, links_to_try
from fiscalstream.archive.storage import StoredFile
from fiscalstream.filters import AttentionFilters, BookFilters, DocumentFilters, IssuerFilters, Paging
from fiscalstream.models import Book, Document, ImportBatch, KnownKey
from fiscalstream.times import from_millis
from streams.queries import books
from tests.support import files
from tests.support.build import ISSUER, at, cancellation, key, result
from tests.support.table import TOPICS, Table

KEY, SUPPLIER, LINK = key(1, "nfce"), "99888777000100", "https://files.example/a"
D1, RUN, UNDO = "shop/nfce/7001/D1", files.batch("a", 19), files.batch("a", 20).undone()


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path)


def sale(number=1, status="Autorizada", kind="nfce", event_id=None, **fields):
    return result(event_id or number, status, kind, f"D{number}", ChaveAcesso=key(number, kind), **fields)


def to_try(table):
    return {link.kind: link for link in links_to_try(Document(**table.document(D1)))}


async def listed(table, **given):
    return {one["subject"]: one["status"] for one in await table.listed("documents", DocumentFilters, **given)}


async def books_of(table, month="2026-12"):
    found = (await books.summaries(table.queries.router, month, BookFilters())).items
    return {(book.issuer_tax_id, book.kind): book for book in map(Book.model_validate_json, found)}


async def missing(table):
    found = await table.listed("attention", AttentionFilters, why="xml_missing")
    assert (await table.queries.attention_counts())["xml_missing"] == len(found)
    return [item["document"]["xml_missing"]["why"] for item in found]


async def test_a_held_file_gives_the_total_and_its_link_is_tried_again_only_under_another_status(table):
    await table.run(sale(status="ContingenciaPendente", LinkXml=LINK, LinkDanfe=LINK + ".pdf"))
    reports = [files.held(to_try(table)["xml"], "offline", status=None), files.held(to_try(table)["pdf"], "pdf")]
    await table.run(*reports, *reports)
    document = table.document(D1)
    assert (document["total"], document["taxes"], document["version"]) == ("10.00", {"icms": "1.80"}, 3)
    assert (document["status"], to_try(table)) == ("contingency_pending", {})
    assert not any(LINK.encode() in one.body for one in reports)
    assert file_in(reports[1]) == StoredFile("pdf", KEY, files.hash_of("pdf"))

    await table.run(sale(event_id=2))
    await table.run(files.held(to_try(table)["xml"], "with its protocol"))
    assert [file["sha256"] for file in table.document(D1)["files"]] == [
        *map(files.hash_of, ["with its protocol", "pdf"])
    ]


async def test_a_replaced_key_has_files_of_its_own(table):
    await table.run(sale(status="Cancelada", LinkXml=LINK), result(2, "Autorizada", "nfce", ChaveAcesso=key(2, "nfce")))
    await table.run(files.refused(to_try(table)["xml"], "host_not_allowed", is_final=False))
    assert await table.queries.attention_counts() == {"xml_missing": 1}
    await table.run(files.held(to_try(table)["xml"]))
    document = table.document(D1)
    assert (document["total"], document["other_keys"][0]["total"]) == (None, "10.00")
    assert [file["sha256"] for file in await table.queries.files(KEY, None)] == [files.hash_of("x")]


@pytest.mark.parametrize(
    ("why", "is_final", "minutes_ago", "is_listed"),
    [("forbidden", True, 1, True), ("unreachable", False, 59, False), ("unreachable", False, 61, True)],
)
async def test_a_missing_xml_needs_attention_until_it_comes(table, why, is_final, minutes_ago, is_listed):
    await table.run(sale(LinkXml=LINK))
    then = from_millis(int(time.time() - 60 * minutes_ago) * 1000)
    await table.run(files.refused(to_try(table)["xml"], why, is_final=is_final)._replace(received_at=then))
    assert await missing(table) == [why] * is_listed
    assert (bool(to_try(table)), table.document(D1)["clearance"]) == (not is_final, "release")

    await table.run(RUN.including(sale(event_id=2, LinkXml=LINK + "fresh")))
    assert (to_try(table)["xml"].url, await missing(table)) == (LINK + "fresh", [why] * is_listed)
    await table.run(files.held(to_try(table)["xml"]))
    assert (await missing(table), table.document(D1)["xml_missing"]) == ([], None)


async def test_an_old_link_imported_again_does_not_replace_a_newer_one(table):
    old = sale(LinkXml=LINK)
    await table.run(RUN.including(old), sale(event_id=2, LinkXml=LINK + "new")._replace(received_at=at(20)))
    await table.run(files.batch("b", 21).including(old))
    assert (table.document(D1)["xml_url"], table.document(D1)["version"]) == (LINK + "new", 2)


async def test_a_test_note_is_held_and_in_no_book_unless_its_app_is_for_tests(table):
    await table.run(sale(LinkXml=LINK))
    link = to_try(table)["xml"]
    await table.run(files.held(link, is_test=True)._replace(received_at=at(19)), files.void(RUN, 2, 3, is_test=True))
    document = table.document(D1)
    assert (document["flags"], document["clearance"], await books_of(table)) == (["test_environment"], "hold", {})
    await table.run(files.held(link, is_test=True, is_test_app=True)._replace(received_at=at(20)))
    assert (table.document(D1)["flags"], (await books_of(table))[ISSUER, "nfce"].counts) == ([], {"authorized": 1})


async def test_a_tests_cancellation_does_not_cancel_a_real_note(table):
    await table.run(sale(), files.event(RUN, KEY, is_test=True))
    assert (await listed(table), table.document(D1)["flags"]) == ({D1: "authorized"}, [])


async def test_a_broken_file_never_replaces_an_intact_one_and_a_second_run_changes_nothing(table):
    await table.run(files.note(RUN, KEY, "x"), files.note(RUN, KEY, "y", signature="broken", total="99.00"))
    await table.run(files.note(files.batch("b", 20), KEY, "x"))
    (document,) = table.versions()[f"shop/nfce/{KEY}"]
    assert (document["total"], document["number"], document["files"][0]["signature"]) == ("10.00", "1", "intact")
    assert len((await table.queries.history(document["subject"], Paging())).items) == 2


@pytest.mark.parametrize("kind", ["nfe", "nfce", "cte", "dce", "nfse"])
async def test_one_key_is_one_document_whichever_comes_first(tmp_path, kind):
    of = key(1, kind)
    steps = [sale(kind=kind), files.note(RUN, of), files.event(RUN, of)]
    for n, order in enumerate(permutations(steps) if kind == "nfce" else (steps, steps[::-1])):
        table = Table(tmp_path / str(n), partitions=2)
        for step in order:
            await table.run(step)
        assert await listed(table) == {f"shop/{kind}/7001/D1": "canceled"}
        document = table.document(f"shop/{kind}/7001/D1")
        assert (document["total"], [file["kind"] for file in document["files"]]) == ("10.00", ["xml", "event"])
        if order[-1] is steps[0]:
            assert [one["status"] for one in table.versions()[document["subject"]]] == ["canceled"]


async def test_only_notes_near_an_imported_one_pay_for_a_join(table):
    await table.run(sale(1000), files.note(RUN, key(999, "nfce")))
    before = len(table.read(TOPICS.deliveries)), len(table.read(TOPICS.rows))
    await table.run(*map(sale, range(1001, 1011)))
    assert (len(table.read(TOPICS.deliveries)), len(table.read(TOPICS.rows))) == (before[0] + 10, before[1] + 10)
    assert not any(key(1000, "nfce").encode() in record.key for record in table.read(TOPICS.deliveries))


async def test_a_known_note_gains_only_its_file(table):
    await table.run(sale(status="CancelamentoNegado", DataEmissao=at(8)))
    known = await table.queries.known_keys("shop", [key(n, "nfce") for n in range(1, 1001)])
    assert [KnownKey(**one) for one in known] == [KnownKey(access_key=KEY, has_id=True, files=[])]
    await table.run(files.note(RUN, KEY, is_known=True))
    (before, after) = table.versions().pop(D1)
    assert list(table.versions()) == [D1]
    assert (after["cancel_refusal"], after["issued_at"], after["total"]) == (before["cancel_refusal"], at(8), "10.00")
    last = orjson.loads((await table.queries.history(D1, Paging())).items[-1])
    assert (last["event_type"], last["origin"], last["version"]) == ("fiscalstream.key_joined", "archive", 2)


async def test_a_note_outlives_the_undone_document_that_it_was_known_under(table):
    await table.run(RUN.including(sale()))
    await table.run(UNDO)
    await table.run(files.note(files.batch("b"), KEY, is_known=True))
    assert await listed(table) == {f"shop/nfce/{KEY}": "authorized"}


async def test_a_note_is_in_a_book_while_its_issuer_has_results_or_is_named(table):
    theirs, naming = key(7, "cte", SUPPLIER), files.batch("b", 19)
    await table.run(files.note(RUN, KEY), files.note(RUN, key(2, "nfce"), status="denied"), files.note(RUN, theirs))
    assert (await books_of(table), await listed(table, access_key=theirs)) == ({}, {f"shop/cte/{theirs}": "authorized"})
    await table.run(sale(kind="nfe"), naming.issuer(SUPPLIER))
    found = await books_of(table)
    assert found.keys() == {(ISSUER, "nfe"), (ISSUER, "nfce"), (SUPPLIER, "cte")}
    assert (found[ISSUER, "nfce"].counts, await table.queries.attention_counts()) == (
        {"authorized": 1, "rejected": 1},
        {},
    )
    await table.run(naming.undone())
    assert ((SUPPLIER, "cte") in await books_of(table), await table.queries.own_issuers("shop")) == (False, [ISSUER])


async def test_voided_numbers_leave_the_gaps_of_their_own_month(table):
    january = result(99, "Autorizada", "nfce", "J", ChaveAcesso=key(30, "nfce", month="2701"))
    await table.run(*map(sale, (5, 10, 20)), sale(12, "Negada", MotivoStatus="539 - Duplicidade"), january)
    await table.run(*(files.void(RUN, *numbers) for numbers in ((1, 2), (5, 5), (8, 13), (25, 32))))
    await table.run(files.void(RUN, 8, 13, "z", signature="broken"), files.void(RUN, 7, 7, kind="nfe"))
    december, book = await books_of(table), (await books_of(table, "2027-01"))[ISSUER, "nfce"]
    assert (book.gaps, book.voided) == ([(21, 24)], [(25, 29)])
    book = december[ISSUER, "nfce"]
    assert (book.gaps, book.doubtful, book.voided) == ([(6, 7), (14, 19)], [], [(1, 2), (8, 9), (11, 13), (31, 32)])
    assert (december[ISSUER, "nfe"].counts, december[ISSUER, "nfe"].voided) == ({}, [(7, 7)])
    found = [one async for one in books.voids(table.queries.router, "2026-12", IssuerFilters())]
    assert [(one["first"], one["signature"]) for one in found] == [(n, "intact") for n in (1, 8, 25, 7)]
    await table.run(UNDO)
    assert (await books_of(table))[ISSUER, "nfce"].doubtful == [(12, 12)]


async def test_an_undone_import_is_taken_back_and_can_be_imported_again(table):
    wrong = [sale(status="Cancelada", event_id=7), sale(2)]
    await table.run(sale(), *map(RUN.including, wrong))
    await table.run(UNDO, UNDO)
    assert await listed(table) == {D1: "authorized"}
    assert [one["status"] for one in table.versions()["shop/nfce/7001/D2"]] == ["authorized", "withdrawn"]
    (batch,) = (ImportBatch(**one) for one in await table.queries.imports(None))
    assert (batch.app, batch.batch, batch.records, batch.is_undone) == ("shop", "a", 2, True)
    await table.run(*map(files.batch("a", 21).including, wrong))
    assert await listed(table) == {D1: "canceled", "shop/nfce/7001/D2": "authorized"}
    assert [one["is_undone"] for one in await table.queries.imports("shop")] == [False]


@pytest.mark.parametrize("other", [lambda one: one, files.batch("b").including], ids=["webhook", "batch"])
async def test_an_undone_event_stands_if_something_else_brought_it_too(table, other):
    event = cancellation(5, key(1))
    await table.run(RUN.including(sale(kind="nfe")), RUN.including(event), other(event))
    assert await listed(table) == {"shop/nfe/7001/D1": "canceled"}
    await table.run(UNDO)
    assert await listed(table) == {f"shop/nfe/{key(1)}": "canceled"}


async def test_a_webhook_cannot_pass_for_a_report_and_a_later_releases_report_is_a_dead_letter(table):
    note = files.note(RUN, KEY)
    await table.run(note._replace(origin="webhook"), note._replace(body=note.body.replace(b"archive-1", b"archive-2")))
    assert (table.versions(), table.reasons()) == ({}, ["unsupported_version"] * 2)
