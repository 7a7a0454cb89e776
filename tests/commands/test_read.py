"""The commands that only ask the API."""

import re

import orjson
import pytest

from fiscalstream import simulator
from fiscalstream.simulator.live import happening_now
from tests.support.in_process import InProcessStack

DAY = simulator.day(80, seed=5)
CANCELED = next(case for case in DAY.cases if case.name == "nfe canceled")
HOSTILE = "[red]a/b/\x1b[2J"


async def play_a_day(stack):
    await stack.deliver(CANCELED.webhooks[1])  # alone at first, so that it has a key-only document
    await stack.play([*DAY.webhooks, *(happening_now(f"{kind}.authorized", HOSTILE) for kind in ("cte", "dce"))])
    await stack.settle()
    stack.published = await stack.documents()


@pytest.fixture(scope="module")
async def day(tmp_path_factory):
    async with InProcessStack(tmp_path_factory.mktemp("day")) as stack:
        await play_a_day(stack)
        yield stack


async def values(stack, *arguments):
    ran = await stack.run(*arguments, "--json")
    assert ran.returncode == 0, ran.stderr
    return [orjson.loads(line) for line in ran.stdout.splitlines()]


@pytest.mark.parametrize(
    "name",
    [
        [CANCELED.subject],
        [CANCELED.subject.rpartition("/")[2]],
        re.findall("....", CANCELED.access_key),
        [f"shop/nfe/{CANCELED.access_key}"],
    ],
    ids=["subject", "id", "key in groups", "merged subject"],
)
async def test_get_finds_a_document_and_its_history_by_any_name(day, name):
    (found,) = await values(day, "get", *name)
    assert found["document"] == day.published[CANCELED.subject]
    assert {entry["event_id"] for entry in found["history"]} == {webhook.event_id for webhook in CANCELED.webhooks}


async def test_get_leads_with_how_a_replaced_key_stands(day):
    reissued = day.published[next(s for s in DAY.cases if s.name == "nfce canceled and issued again").subject]
    (old,) = reissued["other_keys"]
    for name in (old["access_key"], old["number"].zfill(9)):
        found = [one for one in await values(day, "get", name) if one["document"] == reissued]
        assert [(one["key"]["access_key"], one["key"]["clearance"]) for one in found] == [(old["access_key"], "hold")]
    assert (await day.run("get", old["access_key"])).stdout.startswith(f"HOLD: key {old['access_key']} is canceled")


async def test_get_shows_every_match_with_harmless_text_and_no_link(day):
    shown = (await day.run("get", HOSTILE)).stdout
    assert re.findall(r"^id +(\S+)", shown, re.M) == [r"[red]a/b/\x1b[2J"] * 2
    assert sorted(re.findall(r"(\w+)\.authorized +webhook +1", shown)) == ["cte", "dce"]
    assert "token=" not in shown


async def test_list_filters_and_gives_scripts_everything(day):
    listed = {one["subject"]: one for one in await values(day, "list")}
    assert listed == {subject: one for subject, one in day.published.items() if one["status"] != "merged"}
    held = {subject for subject, one in listed.items() if (one["kind"], one["clearance"]) == ("nfce", "hold")}
    table = (await day.run("list", "--kind", "nfce", "--clearance", "hold")).stdout
    assert {row.split()[0] for row in table.splitlines()[1:]} == held != set()


async def test_a_table_that_is_cut_short_says_so(day):
    ran = await day.run("list")
    assert len(ran.stdout.splitlines()) == 51
    assert "first 50" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (("get", "shop/nfe/1/never"), "fiscalstream list"),
        (("list", "--status", "cancelled"), "'canceled'"),
        (("tail", "--kind", "nf-e"), "nfe, nfce"),
    ],
)
async def test_a_mistake_is_one_line_with_its_fix(day, arguments, fix):
    ran = await day.run(*arguments)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert fix in ran.stderr
