"""The actions, from the commands and the client to two workers."""

from datetime import UTC, datetime, timedelta

import orjson
import pytest

import fiscalstream
from fiscalstream.simulator import Webhook
from fiscalstream.simulator.live import happening_now
from tests.support.in_process import InProcessStack

LONG_AGO = ("--submitted-at", "2026-12-01T10:00")
NFE = ("--kind", "nfe", "--company-id", "7001")


@pytest.fixture
async def desk(tmp_path):
    async with InProcessStack(tmp_path) as stack:
        await stack.play(
            [*(happening_now("invoice.rejected", name) for name in "AB"), happening_now("cte.authorized", "C")]
        )
        yield stack


async def values(stack, *arguments):
    ran = await stack.run(*arguments, "--json")
    assert ran.returncode == 0, ran.stderr
    return [orjson.loads(line) for line in ran.stdout.splitlines()]


async def reasons(stack):
    return {item["subject"].rpartition("/")[2]: item["why"] for item in await stack.listing("/v1/attention")}


async def refusal(stack, *arguments):
    ran = await stack.run(*arguments)
    assert (ran.returncode, ran.stdout) == (1, "")
    return ran.stderr


async def test_entries_are_dismissed_by_name_or_by_filter_listed_and_brought_back(desk):
    (first,) = await values(desk, "dismiss", "shop/nfe/7001/A", "--note", "[b]given up")
    assert await reasons(desk) == {"B": "open_rejection"}
    assert "Dismiss 1 entry" in (await desk.run("dismiss", "--app", "shop", "--note", "x", stdin="n\n")).stderr
    (second,) = await values(desk, "dismiss", "--why", "open_rejection", "--note", "closed", "--yes")
    assert (second["subject"], await reasons(desk)) == ("shop/nfe/7001/B", {})

    assert (await desk.run("undo", first["id"])).returncode == 0
    assert await reasons(desk) == {"A": "open_rejection"}
    assert await values(desk, "actions") == [second]
    table = (await desk.run("actions", "dismissals", "--with-undone")).stdout.splitlines()
    assert [("undone by API_TOKEN" in row, "[b]given up" in row) for row in table[1:]] == [(False, False), (True, True)]
    assert "no action has the id" in await refusal(desk, "undo", "nothing")
    assert "either subjects or filters" in await refusal(desk, "dismiss", "--note", "everything", "--yes")


async def test_the_client_dismisses_only_what_it_saw_and_only_as_an_operator(desk):
    (made,) = await values(desk, "tokens", "create", "ana", "--role", "reader")
    async with fiscalstream.Client(url=desk.worker.url, token=made["token"]) as reader:
        seen = sorted([item async for item in reader.attention()], key=lambda item: item.subject)
        with pytest.raises(fiscalstream.NeedsOperatorError, match="operator"):
            await reader.dismiss(seen, note="given up")
    again = happening_now("invoice.rejected", "B")
    await desk.play([again._replace(body=orjson.dumps(orjson.loads(again.body) | {"nfeMotivoStatus": "999 - Other"}))])
    async with fiscalstream.Client(desk.settings) as client:
        with pytest.raises(fiscalstream.BadRequestError, match="shop/nfe/7001/B"):
            await client.dismiss(seen, note="given up")
        taken = await client.dismiss(seen[0], note="given up", idempotency_key="once")
        assert await client.dismiss(seen[0], note="given up", idempotency_key="once") == taken
        assert await reasons(desk) == {"B": "open_rejection"}
        await client.undo(taken[0])
    assert await reasons(desk) == {"A": "open_rejection", "B": "open_rejection"}


async def test_a_dead_letter_is_dismissed_with_no_kafka_and_can_be_put_back(desk):
    await desk.play([Webhook("cte.rejected", "9", b"<html>")])
    (letter,) = await desk.listing("/v1/dead-letters")
    (taken,) = await values(desk, "dead-letters", "dismiss", letter["id"][:6], letter["id"][:8], "--note", "checked")
    assert (taken["dead_letter"], taken["note"], await desk.listing("/v1/dead-letters")) == (
        letter["id"],
        "checked",
        [],
    )
    await desk.run("undo", taken["id"])
    assert [one["id"] for one in await desk.listing("/v1/dead-letters")] == [letter["id"]]


async def test_a_void_shows_in_the_month_and_never_covers_a_used_number(desk):
    await desk.play([happening_now("invoice.authorized", name) for name in "XY"])
    low, _ = sorted(await desk.listing("/v1/documents?kind=nfe&status=authorized"), key=lambda one: int(one["number"]))
    used = int(low["number"])
    book = ("--issuer-tax-id", "11.222.333/0001-81", "--kind", "nfe", "--series", low["series"], "--protocol", "135")
    assert str(used) in await refusal(desk, "void", f"{used}-{used + 1}", *book)
    assert "212-215" in await refusal(desk, "void", "1,5", *book)
    assert (await desk.run("void", f"{used + 1:,}-{used + 3}".replace(",", "."), *book)).returncode == 0
    assert (await desk.run("month", low["month"])).stdout.count(f" {used + 1}-{used + 3}") == 1
    assert [(one["first"], one["last"]) for one in await values(desk, "actions", "voids")] == [(used + 1, used + 3)]


async def test_a_long_list_is_expected_once_however_often_it_is_given(desk):
    (file := desk.root / "ids.txt").write_text("\n".join(["PED-0", *(f"PED-{n}" for n in range(1001))]))
    first = await values(desk, "expect", file, *NFE)
    rows = len(await desk.read(desk.topics.rows))
    assert await values(desk, "expect", file, *NFE) == first
    assert (len({one["id"] for one in first}), len(await desk.read(desk.topics.rows))) == (1001, rows)


async def test_attention_shows_a_document_with_no_answer_in_its_month_and_what_is_due(desk):
    (file := desk.root / "list.csv").write_text("tipo;id\nCT-e;C\nNF-e;LOST\n")
    await values(desk, "expect", file, *NFE, *LONG_AGO)
    (lost,) = await values(desk, "attention", "--month", "2026-12", "--why", "no_answer")
    assert (lost["subject"], lost["document"]) == ("shop/nfe/7001/LOST", None)
    assert await values(desk, "attention", "--month", "2026-11") == []
    rows = {row.split()[0]: row for row in (await desk.run("attention")).stdout.splitlines()}
    assert "shop/nfe/7001/LOST" in rows["no_answer"]
    rejection = (await desk.listing("/v1/attention?why=open_rejection"))[-1]
    assert rejection["due"][:19] in rows["open_rejection"]


async def test_the_client_takes_a_datetime(desk):
    sent = datetime.now(UTC).replace(microsecond=0) - timedelta(days=1)
    async with fiscalstream.Client(desk.settings) as client:
        taken = await client.expect({"app": "shop", "kind": "nfe", "company_id": 7001, "id": "L", "submitted_at": sent})
        assert [one async for one in client.expected()] == taken
    assert (taken[0].submitted_at, (await reasons(desk))["L"]) == (sent, "no_answer")


async def test_nothing_is_sent_from_a_list_with_a_bad_line_or_a_rounded_company_or_in_a_dry_run(desk):
    (file := desk.root / "list.csv").write_text("\n".join([*(f"PED-{n}" for n in range(1001)), "1,2E+15"]))
    assert "line 1002 has the id `1,2E+15`" in await refusal(desk, "expect", file, *NFE)
    file.write_text("id;empresaId\nA1;1934811222334450\n")
    assert "seems to have rounded" in await refusal(desk, "expect", file, *NFE)
    ran = await desk.run("expect", file, "--kind", "nfe", "--company-id", "1934811222334450", "--dry-run")
    assert (ran.stdout, "No document of company" in ran.stderr) == ("shop/nfe/1934811222334450/A1 now\n", True)
    assert await desk.listing("/v1/expected") == []
