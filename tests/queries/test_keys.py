"""A key answers for itself, and is found by its number."""

from itertools import permutations

import pytest

from fiscalstream.filters import DocumentFilters
from tests.support.build import at, cancellation, key, result, verdict
from tests.support.table import Table


def note(n, status="Autorizada", name="D1", kind="nfe", **fields):
    given = {"ChaveAcesso": key(n, kind), "Numero": str(n), "Serie": "1"}
    return result(f"{n}{status}", status, kind, name, **given | fields)


async def answer(table, access_key, app=None):
    found = await table.queries.key(access_key, app)
    return found and (found["status"], found["clearance"], found["flags"], found["number"])


async def test_shown_replaced_and_rejected_keys_answer_for_themselves_in_any_order(tmp_path):
    deliveries = [note(1), cancellation(9, key(1), at(12)), note(2, "Negada", MotivoStatus="539 - x"), note(3)]
    for n, order in enumerate(permutations(deliveries)):
        table = Table(tmp_path / str(n))
        for one in order:
            await table.run(one)
        assert [await answer(table, key(number)) for number in (1, 2, 3, 4)] == [
            ("canceled", "hold", [], "1"),
            ("rejected", "hold", ["possibly_authorized"], "2"),
            ("authorized", "release", [], "3"),
            None,
        ]


async def test_a_key_that_was_rejected_and_then_authorized_is_released(table):
    await table.run(note(1, "Negada"), note(1))
    assert await answer(table, key(1)) == ("authorized", "release", [], "1")
    assert (await answer(table, key(1), "shop"), await answer(table, key(1), "lab")) == (
        await answer(table, key(1)),
        None,
    )


async def test_neither_of_two_live_keys_is_released(table):
    await table.run(note(1), note(2))
    assert [(await answer(table, key(n)))[1:3] for n in (1, 2)] == [("hold", ["multiple_live_keys"])] * 2


@pytest.mark.parametrize("canceled", range(4))
async def test_of_several_documents_the_most_cautious_counts(table, canceled):
    await table.run(*[note(1, "Cancelada" if n == canceled else "Autorizada", f"D{n}", "nfce") for n in range(4)])
    found = await table.queries.key(key(1, "nfce"), None)
    assert (found["status"], found["subject"]) == ("canceled", f"shop/nfce/7001/D{canceled}")


async def test_a_failed_check_of_an_nfces_key_holds_it(table):
    await table.run(note(1, kind="nfce"), verdict(2, key(1, "nfce"), "REJECTED"))
    assert (await answer(table, key(1, "nfce")))[1:3] == ("hold", ["verification_rejected"])


async def test_numbers_and_series_match_without_their_zeros_and_on_one_key(table):
    await table.run(note(77, "Cancelada", Numero="000000077", Serie="001"), note(78, Serie="2"))

    async def found(**filters):
        return len(await table.listed("documents", DocumentFilters, **filters))

    assert [await found(number=n) for n in ("77", "0077", "78", "7")] == [1, 1, 1, 0]
    assert [await found(number="77", series=s) for s in ("1", "01", "2")] == [1, 1, 0]
