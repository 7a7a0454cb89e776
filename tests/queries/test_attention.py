import pytest

from fiscalstream.filters import AttentionFilters
from tests.support.build import at, cancellation, key, result, verdict


async def listed(table):
    items = await table.listed("attention", AttentionFilters)
    assert (await table.queries.attention_counts()).total() == len(items)
    return sorted(item["document"]["id"] for item in items)


def rejected(n, reason="778 - x"):
    return result(n, "Negada", name=f"R{n}", ChaveAcesso=key(n), MotivoStatus=reason, DataEmissao=at(10))


async def test_a_check_that_confirms_a_cancellation_needs_nobody(table):
    await table.run(result(1, "Autorizada", ChaveAcesso=key(1)), cancellation(2, key(1)))
    await table.run(verdict(3, key(1), "REJECTED", status="Cancelada"))
    assert await listed(table) == []


@pytest.mark.parametrize("reason", ["778 - x", "539 - x"])
@pytest.mark.parametrize(("hour", "left"), [(11, []), (9, ["R1"])], ids=["afterwards", "before"])
async def test_a_rejection_is_settled_by_its_numbers_later_authorization_under_another_id(table, reason, hour, left):
    await table.run(rejected(1, reason), result(2, "Autorizada", ChaveAcesso=key(1, noise=7), DataAutorizacao=at(hour)))
    assert await listed(table) == left


async def test_the_same_number_of_another_kind_or_a_second_rejection_settles_nothing(table):
    again = result(3, "Negada", name="R1b", ChaveAcesso=key(1, noise=7), MotivoStatus="539 - x")
    await table.run(rejected(1), result(2, "Autorizada", "nfce", ChaveAcesso=key(1, "nfce")), again)
    assert await listed(table) == ["R1", "R1b"]


async def test_many_settled_rejections_do_not_hide_the_open_ones_behind_them(table):
    await table.run(*map(rejected, range(1, 251)))
    await table.run(*[result(n, "Autorizada", name=f"A{n}", ChaveAcesso=key(n, noise=7)) for n in range(1, 251)])
    table.clock += 1000
    await table.run(rejected(300))
    assert len((await table.queries.attention(AttentionFilters(limit=5))).items) == 1
    assert await listed(table) == ["R300"]
