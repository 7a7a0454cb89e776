"""Each case has an issuer of its own, whose March is checked in the summary and in the file."""

import csv
import io
from collections import Counter
from zipfile import ZipFile

import orjson
import pytest

from fiscalstream.errors import BadRequestError
from fiscalstream.models import Document
from fiscalstream.tax_ids import with_cnpj_digits
from tests.api.fake_documents import fake_document
from tests.support.stack import AUTH

FEBRUARY, MARCH = "2025-02-10T15:00:00Z", "2025-03-10T15:00:00Z"
CASES = {}


def case(first, last, gaps, **counts):
    """Registers what is delivered for an issuer, with the one book that it makes of March."""

    def register(tell):
        issuer = with_cnpj_digits("5XABC34501DE" if "letters" in tell.__name__ else f"50000000{len(CASES):04}")
        CASES[tell.__name__] = issuer, tell(issuer), {"first": first, "last": last, "gaps": gaps, "counts": counts}
        return tell

    return register


def authorized(issuer, *numbers, issued=MARCH, kind="nfce"):
    return [fake_document(kind, issuer, number, issued).result("authorized") for number in numbers]


@case(1, 12, [[4, 4], [7, 9]], authorized=8)
def missing_numbers_are_ranges(issuer):
    return authorized(issuer, 12, 1, 2, 3, 5, 6, 10, 11)


@case(10, 11, [[8, 9]], authorized=2)
def gaps_start_after_the_last_number_of_an_earlier_month(issuer):
    return authorized(issuer, 3, 7, issued="2025-01-10T15:00:00Z") + authorized(issuer, 10, 11)


@case(1, 3, [], authorized=2)
def a_number_used_in_the_next_months_first_minute_is_no_gap(issuer):
    last_minute = authorized(issuer, 1, 3, issued="2025-03-31T23:59:50-03:00")
    return last_minute + authorized(issuer, 2, issued="2025-04-01T00:00:10-03:00")


@case(1, 3, [], authorized=2, canceled=1)
def a_cancellation_of_a_note_from_before_go_live_fills_its_number(issuer):
    return [fake_document("nfe", issuer, 2).cancellation(3600), *authorized(issuer, 1, 3, kind="nfe")]


@case(1, 2, [], authorized=1, canceled=1)
def two_keys_under_one_id_use_two_numbers(issuer):
    note = fake_document("nfce", issuer, 1)
    first = [note.result("authorized"), note.result("canceled", 60)]
    note.renumber()
    return [*first, note.result("authorized")]


@case(1, 4, [[2, 2], [5, 9]], authorized=3)
def a_rejected_number_is_a_gap_until_it_is_used(issuer):
    corrected = fake_document("nfce", issuer, 3)
    rejections = [
        one.result("rejected")
        for one in (fake_document("nfce", issuer, 2), corrected, fake_document("nfce", issuer, 9))
    ]
    corrected.renumber(same_number=True)
    return [*rejections, corrected.result("authorized"), *authorized(issuer, 1, 4)]


@case(1, 2, [], contingency_pending=1, rejected=1)
def an_offline_note_uses_its_number_even_if_rejected(issuer):
    one, two = fake_document("nfce", issuer, 1), fake_document("nfce", issuer, 2)
    return [one.result("contingency_issued"), two.result("rejected"), two.result("contingency_issued")]


@case(1, 3, [[2, 2]], authorized=2)
def a_key_with_letters_is_booked_like_any_other(issuer):
    return authorized(issuer, 1, 3)


@case(1, 999_999_999, [[3, 999_999_998]], authorized=3)
def a_stray_number_is_one_range(issuer):
    return authorized(issuer, 1, 2, 999_999_999)


@case(7, 9, [[6, 6], [8, 8]], authorized=2)
def a_stray_number_of_an_earlier_month_hides_no_gap(issuer):
    return authorized(issuer, 5, 999_999_999, issued=FEBRUARY) + authorized(issuer, 7, 9)


@case(1, 1, [], canceled=1)
def a_key_claimed_by_two_documents_counts_once(issuer):
    note = fake_document("nfe", issuer, 1)
    return [note.result("authorized"), note.result("authorized", Id=f"{note.id}-again"), note.cancellation(3600)]


@case(1, 2, [], canceled=2)
def a_key_is_canceled_if_any_of_its_documents_knows_so(issuer):
    webhooks = []
    for number, canceled in ((1, 0), (2, 7)):
        note = fake_document("nfce", issuer, number)
        webhooks += [note.result("canceled" if n == canceled else "authorized", Id=f"{note.id}-{n}") for n in range(8)]
    return webhooks


@case(1, 1, [], authorized=1)
def a_key_only_document_that_never_merges_is_not_counted_twice(issuer):
    note = fake_document("nfce", issuer, 1)
    return [note.verdict("VALIDATION_ERROR", 60), note.result("authorized")]


@case(1, 5, [], authorized=2)
def nfse_has_no_gaps(issuer):
    return authorized(issuer, 1, 5, kind="nfse")


SUPPLIER, MANY = "59000000000134", "59000000000215"


@pytest.fixture(scope="module", autouse=True)
async def _delivered(cluster):
    suppliers = [
        fake_document("nfe", SUPPLIER, 1).verdict("VALIDATED", 60),
        fake_document("nfe", SUPPLIER, 5).cancellation(60),
    ]
    series = [fake_document("nfce", MANY, n).result("authorized", Serie=str(n)) for n in (10, 2, 1)]
    await cluster.play(authorized(MANY, 7), app="lab")
    told = [webhook for _, webhooks, _ in CASES.values() for webhook in webhooks]
    await cluster.deliver(*told, *suppliers, *series, *authorized(MANY, 4, kind="nfe"))


async def download(cluster, path, worker=None):
    async with cluster.http.get(f"{(worker or cluster.worker).url}/v1/months/{path}", headers=AUTH) as answer:
        assert answer.status == 200
        return await answer.read()


async def rows(cluster, path):
    first, second = [await download(cluster, path, worker) for worker in cluster.workers]
    assert first == second
    reader = csv.DictReader(io.StringIO(first.decode("utf-8-sig"), newline=""))
    assert reader.fieldnames == [name for name in Document.model_fields if name != "tried_links"]
    return list(reader)


@pytest.mark.parametrize("name", CASES)
async def test_in_the_books(cluster, name):
    issuer, _, expected = CASES[name]
    (book,) = await cluster.everywhere(f"/v1/months/2025-03?issuer_tax_id={issuer}")
    names = {"app": "shop", "issuer_tax_id": issuer, "company_id": None, "kind": book["kind"], "state": "SP"}
    assert book == names | {"series": "1", "doubtful": [], "voided": [], **expected}

    exported = await rows(cluster, f"2025-03.csv?issuer_tax_id={issuer}")
    assert Counter(row["status"] for row in exported) == expected["counts"]
    assert {(row["issuer_tax_id"], row["month"], row["kind"]) for row in exported} == {
        (issuer, "2025-03", book["kind"])
    }
    numbers = [int(row["number"]) for row in exported]
    assert numbers == sorted(set(numbers))
    assert (numbers[0], numbers[-1]) == (expected["first"], expected["last"])


async def test_a_suppliers_notes_get_no_entry_and_no_rows(cluster):
    assert len(await cluster.listing(f"/v1/documents?issuer_tax_id={SUPPLIER}")) == 2
    assert await cluster.everywhere(f"/v1/months/2025-03?issuer_tax_id={SUPPLIER}") == []
    assert await rows(cluster, f"2025-03.csv?issuer_tax_id={SUPPLIER}") == []


async def test_each_app_kind_and_series_is_a_book_of_its_own(cluster):
    books = await cluster.everywhere(f"/v1/months/2025-03?issuer_tax_id={MANY}")
    assert [(book["app"], book["kind"], book["series"], book["first"]) for book in books] == [
        ("lab", "nfce", "1", 7),
        ("shop", "nfce", "1", 1),
        ("shop", "nfce", "2", 2),
        ("shop", "nfce", "10", 10),
        ("shop", "nfe", "1", 4),
    ]
    assert await cluster.everywhere("/v1/months/2025-03?app=lab") == books[:1]


async def test_a_days_file_holds_each_used_key_once_as_it_was_published(cluster):
    ours = [
        d for d in (await cluster.documents()).values() if d["app"] == "lab" and d["id"] and d["month"] == "2026-12"
    ]
    used = [d for d in ours if d["status"] != "rejected" or "rejected_after_contingency" in d["flags"]]
    others = [(d, other) for d in ours for other in d["other_keys"]]
    exported = await rows(cluster, "2026-12.csv?app=lab")
    by_key = {row["access_key"]: row for row in exported}

    assert len(exported) == len(by_key) == len(used) + len(others) > len(used)
    for document in used:
        row = by_key[document["access_key"]]
        for name in ("subject", "status", "number", "issued_at", "authorization_protocol", "xml_url"):
            assert row[name] == (document[name] or "")
        assert (int(row["version"]), row["flags"].split()) == (document["version"], document["flags"])
        assert orjson.loads(row["cancel_refusal"] or "null") == document["cancel_refusal"]
    for document, other in others:
        row = by_key[other["access_key"]]
        own = {name: value or "" for name, value in other.items() if name != "tried_links"}
        assert (own | {"id": document["id"], "clearance": "hold"}).items() <= row.items()
        assert "" not in (row["issued_at"], row["canceled_at"], row["cancellation_protocol"])


async def test_the_command_prints_the_books_as_json_or_as_a_table(cluster, command):
    printed = await command("month", "2025-03", "--json")
    assert [orjson.loads(line) for line in printed.splitlines()] == await cluster.listing("/v1/months/2025-03")

    issuer = CASES["missing_numbers_are_ranges"][0]
    _, row = (await command("month", "2025-03", "--issuer-tax-id", issuer)).splitlines()
    assert " ".join(row.split()) == f"shop 50.000.000/0000-{issuer[-2:]} SP nfce 1 1 12 8 authorized 4, 7-9 none none"
    assert await command("month", "2001-01") == "No number was used in 2001-01.\n"


async def test_the_command_saves_the_form_that_the_name_asks_for(cluster, command, tmp_path):
    await command("month", "2026-12", "--app", "lab", "-o", tmp_path / "dezembro.csv")
    await command("month", "2026-12", "--app", "lab", "-o", tmp_path / "dezembro.XLSX")
    assert (tmp_path / "dezembro.csv").read_bytes() == await download(cluster, "2026-12.csv?app=lab")
    sheet = ZipFile(tmp_path / "dezembro.XLSX").read("xl/worksheets/sheet1.xml")
    assert sheet.count(b"<row ") == 1 + len(await rows(cluster, "2026-12.csv?app=lab"))

    for month, name, fault in (("2026-12", "a.pdf", r"\.xlsx or \.csv"), ("12/2026", "a.csv", "YYYY-MM")):
        with pytest.raises(BadRequestError, match=fault):
            await command("month", month, "-o", tmp_path / name)
    assert len(list(tmp_path.iterdir())) == 2


async def test_a_file_that_cannot_be_written_is_one_line_and_a_failure(cluster):
    done = await cluster.run("month", "2026-12", "-o", "missing/a.csv")
    assert done.returncode == 1
    assert done.stderr == "fiscalstream: cannot write missing/a.csv (No such file or directory): choose another\n"
