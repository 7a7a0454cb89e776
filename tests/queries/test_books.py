"""The rules of the books, against a literal reading and by example."""

from collections import Counter
from decimal import Decimal
from random import Random

import orjson
import pytest

from fiscalstream import tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import AttentionFilters, BookFilters, DocumentFilters, IssuerFilters
from fiscalstream.lifecycle import blocks, ranges
from streams.queries import books, closing, router, summaries
from tests.support import files
from tests.support.build import ISSUER, at, key, result, verdict
from tests.support.desk import note, reasons, rejected, subject, void
from tests.support.seeds import seeds
from tests.support.table import Table

MONTHS = {"2611": "2026-11", "2612": "2026-12", "2701": "2027-01"}
OTHER, CPF = tax_ids.with_cnpj_digits("998887770001"), "00011144477735"
USED = ("Autorizada", "Cancelada", "ContingenciaPendente", "302 - Uso Denegado")


@pytest.fixture(autouse=True)
def _small_pages(monkeypatch):
    monkeypatch.setattr(router, "_STREAM_PAGE", 3)
    monkeypatch.setattr(summaries, "_WINDOW", 2)
    monkeypatch.setattr(blocks, "SIZE", 8)


async def month(table, name="2026-12", **filters):
    return list(map(orjson.loads, (await books.summaries(table.queries.router, name, BookFilters(**filters))).items))


async def exported(table, name="2026-12", **filters):
    return [row async for page in books.rows(table.queries.router, name, IssuerFilters(**filters)) for row in page]


def numbers(runs):
    return [n for low, high in runs for n in range(low, high + 1)]


def keyless(n, company="7001", **fields):
    return result(
        n, "Autorizada", "nfse", f"S{n}", company, **{"Numero": str(n), "Serie": "1", "DataEmissao": at(12)} | fields
    )


def keyed(n, issuer=ISSUER):
    return keyless(n, ChaveAcesso=key(n, "nfse", issuer))


@pytest.mark.parametrize("seed", seeds(40))
async def test_every_unused_number_is_in_exactly_one_month_and_every_used_key_in_its_own(table, seed):
    chance = Random(seed)
    outcomes = [*USED, "778 - Rejeicao", "778 - Rejeicao", "539 - Rejeicao"]
    tries = [(chance.randint(1, 30), chance.choice(list(MONTHS)), chance.choice(outcomes)) for _ in range(18)]
    for n, (number, yymm, outcome) in enumerate(tries):
        status, reason = ("Negada", outcome) if " - " in outcome else (outcome, None)
        access_key = key(number, "nfce", month=yymm, noise=n)
        await table.run(
            result(n, status, "nfce", f"D{chance.randrange(8)}", ChaveAcesso=access_key, MotivoStatus=reason)
        )
        if chance.random() < 0.3:
            table.store.commit()  # it sums blocks up, and the next change in one must drop that
    if seed % 2:
        table.start()  # the index, as a restore builds it

    def month_of(number):
        mine = [one for one in tries if one[0] == min(known for known, _, _ in tries if known >= number)]
        return min(yymm for _, yymm, _ in [one for one in mine if one[2] in USED] or mine)

    unused = set(range(min(tries)[0], max(tries)[0] + 1)) - {number for number, _, outcome in tries if outcome in USED}
    doubtful = {number for number, _, outcome in tries if outcome.startswith("539")} & unused
    for yymm, name in MONTHS.items():
        (book,) = await month(table, name) or [{"gaps": [], "doubtful": [], "counts": {}}]
        assert numbers(book["gaps"]) == sorted(n for n in unused - doubtful if month_of(n) == yymm)
        assert numbers(book["doubtful"]) == sorted(n for n in doubtful if month_of(n) == yymm)
        used = sorted(number for number, its_month, outcome in tries if its_month == yymm and outcome in USED)
        rows = await exported(table, name)
        assert [int(row["access_key"][25:34]) for row in rows] == used
        assert Counter(row["status"] for row in rows) == book["counts"]


@pytest.mark.parametrize("seed", seeds(20))
async def test_counts_and_amounts_are_those_of_the_months_rows_however_many_ids_have_a_key(table, seed):
    chance = Random(seed)
    for n in range(30):
        access_key = key(chance.randint(1, 24), "nfce", month=chance.choice(["2611", "2612"]))
        await table.run(result(n, chance.choice(USED[:3]), "nfce", f"D{n}", ChaveAcesso=access_key))
        if chance.random() < 0.6:
            link = files.link(f"shop/nfce/7001/D{n}", access_key)
            await table.run(files.held(link, f"x{n}", total=f"{n}.25", is_entry=chance.random() < 0.3))
        if chance.random() < 0.3:
            table.store.commit()
    (book,), _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    rows, amounts = await exported(table), Counter()
    for row in rows:
        if row["total"] and row["status"] != "canceled":
            amounts[row["direction"]] += Decimal(row["total"])
    assert book.counts == Counter(row["status"] for row in rows)
    assert book.totals == {direction: str(amount) for direction, amount in amounts.items()}
    assert book.without_xml == sum(not row["files"] for row in rows)
    query = "SELECT count(summary) FROM number_blocks"
    stored = sum(store._db.execute(query).fetchone()[0] for store in table.store.values())
    assert stored, "some blocks should have come from their stored summaries"


async def test_the_xml_of_a_denied_note_counts_once_its_block_has_been_summed_up(table):
    await table.run(rejected(1, "302 - Uso Denegado"), *map(note, range(10, 20)))
    (before,), _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    await table.run(files.held(files.link(subject(1), key(1, "nfce"))))
    (after,), _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    assert (before.without_xml, after.without_xml) == (11, 10)


@pytest.mark.parametrize("number", [3, 8, 15, 30])
async def test_a_rejection_is_settled_by_a_use_in_any_block(table, number):
    await table.run(rejected(number), rejected(number + 1), note(25))
    assert (await table.queries.attention_counts()).total() == 2
    await table.run(note(99, ChaveAcesso=key(number, "nfce", noise=1)), *map(note, range(40, 46)))
    assert await reasons(table) == {f"N{number + 1}": "open_rejection"}


async def test_a_book_shows_its_first_open_ranges_and_counts_the_rest(table, monkeypatch):
    monkeypatch.setattr(closing, "_MOST_UNUSED", 2)
    monkeypatch.setattr(closing, "_LEAST_UNUSED", 1)
    await table.run(*map(note, (1, 3, 5, 7, 9)), rejected(6))
    await void(table, 2, 2)
    (book,), _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    assert [(one.first, one.cause) for one in book.unused] == [(4, "never_seen"), (6, "rejected")]
    assert book.more_unused == 2
    await table.run(*(note(n, kind="nfe") for n in (1, 3, 5)))
    found, _ = await closing.books(table.queries.router, "2026-12", BookFilters())
    assert [(len(book.unused), book.more_unused) for book in found] == [(1, 3), (1, 1)]


def test_a_set_of_numbers_becomes_the_fewest_ranges():
    for seed in range(200):
        some = set(Random(seed).choices(range(40), k=seed % 60))
        assert ranges.of_bits(sum(1 << n for n in some), 7) == ranges.union((7 + n, 7 + n) for n in some)


@pytest.mark.parametrize(
    ("outcome", "status", "gaps"),
    [
        ("REJECTED", "NaoEncontrada", [[2, 2]]),
        ("REJECTED", "Inutilizada", [[2, 2]]),
        ("VALIDATION_ERROR", None, [[2, 2]]),
        ("REJECTED", "Denegada", []),
        ("REJECTED", "Cancelada", []),
        ("VALIDATED", "Autorizada", []),
    ],
)
@pytest.mark.parametrize("rejection", [None, "204 - Duplicidade"])
async def test_a_check_uses_a_number_only_if_it_finds_the_note(table, outcome, status, gaps, rejection):
    await table.run(*[result(n, "Autorizada", name=f"D{n}", ChaveAcesso=key(n)) for n in (1, 3)])
    await table.run(verdict(9, key(2), outcome, at(12), status=status))
    if rejection:
        await table.run(result(2, "Negada", name="D2", ChaveAcesso=key(2), MotivoStatus=rejection))
    (book,) = await month(table)
    is_in_doubt = rejection and status != "NaoEncontrada"
    assert (book["gaps"], book["doubtful"]) == (([], gaps) if is_in_doubt else (gaps, []))
    assert len(await exported(table)) == 2 + (not gaps)


async def test_a_rejection_with_a_number_and_no_key_is_doubtful_in_its_companys_book(table):
    await table.run(*[result(n, "Autorizada", name=f"D{n}", ChaveAcesso=key(n)) for n in (1, 3)])
    await table.run(result(2, "Negada", name="D2", Numero="2", Serie="1", DataEmissao=at(12), MotivoStatus="539 - x"))
    assert [(book["gaps"], book["doubtful"]) for book in await month(table)] == [([], [[2, 2]])]


async def test_one_cpf_numbers_its_notes_apart_in_each_state(table):
    for n, state in ((1, "51"), (3, "51"), (2, "52")):
        await table.run(result(n, "Autorizada", name=f"D{n}", ChaveAcesso=key(n, issuer=CPF, state=state)))
    found = await month(table, issuer_tax_id="111.444.777-35")
    assert [(book["state"], book["gaps"]) for book in found] == [("GO", []), ("MT", [[2, 2]])]


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([], {None: 2}),
        ([keyed(1)], {ISSUER: 3}),
        ([result(1, "Negada", "nfse", "R", IdentificacaoDps=f"DPS35503082{ISSUER}00001{7:015}")], {ISSUER: 2}),
        ([keyed(1), keyed(2, OTHER)], {None: 2, ISSUER: 1, OTHER: 1}),
    ],
    ids=["none", "one", "one, by a rejected DPS", "two"],
)
async def test_a_note_with_no_issuer_counts_under_its_companys_if_there_is_just_one(table, others, expected):
    await table.run(keyless(45), keyless(46, Numero=None), *others)
    assert {book["issuer_tax_id"]: book["counts"]["authorized"] for book in await month(table)} == expected
    assert len(await exported(table)) == sum(expected.values())
    assert table.document("shop/nfse/7001/S45")["issuer_tax_id"] is None
    of_issuer = await table.listed("documents", DocumentFilters, issuer_tax_id=ISSUER, status="authorized")
    assert len(of_issuer) == len(await exported(table, issuer_tax_id=ISSUER)) == expected.get(ISSUER, 0)


async def test_the_attention_list_finds_a_rejection_with_no_issuer_under_its_companys(table):
    await table.run(keyed(1), result(2, "Negada", "dce", "OURS"), result(3, "Negada", "dce", "THEIRS", "7002"))
    found = await table.listed("attention", AttentionFilters, issuer_tax_id=ISSUER)
    assert [item["document"]["id"] for item in found] == ["OURS"]


async def test_an_issued_note_with_no_date_at_all_is_in_the_month_of_its_arrival(tmp_path):
    table = Table(tmp_path)
    await table.run(keyless(1, DataEmissao=None))
    assert [row["id"] for row in await exported(table, "2026-12")] == ["S1"]


@pytest.mark.parametrize("typed", ["11.222.333/0001-80", "11222333000118", "111.444.777-36", "12ABC34501DE36"])
def test_a_tax_id_with_wrong_check_digits_is_an_error(typed):
    with pytest.raises(BadRequestError, match="check digits"):
        IssuerFilters.of([("issuer_tax_id", typed)])


@pytest.mark.parametrize(
    ("tax_id", "series", "shown"),
    [
        (CPF, None, "111.444.777-35"),
        ("12ABC34501DE35", None, "12.ABC.345/01DE-35"),
        ("00000000000191", "1", "00.000.000/0001-91"),
        ("00000000000191", "920", "000.000.001-91"),
    ],
)
def test_a_cpf_shows_as_a_cpf(tax_id, series, shown):
    assert (tax_ids.formatted(tax_id, series), tax_ids.parse(shown)) == (shown, tax_id)
