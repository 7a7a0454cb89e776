import re
import signal
import subprocess

import orjson
import pytest

from fiscalstream import simulator
from fiscalstream.simulator.live import happening_now
from tests.support.processes import COMMAND, environment
from tests.support.stack import Stack, eventually

DAY = simulator.day(80, seed=5)
CANCELED = next(story for story in DAY.cases if story.name == "nfe canceled")
HOSTILE = "[red]a/b/\x1b[2J"


@pytest.fixture(scope="module")
async def day(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("day"), kafka) as stack:
        await stack.start()
        await stack.play([CANCELED.webhooks[1]])  # alone at first, so that it has a key-only document
        await stack.settle()
        await stack.play([*DAY.webhooks, *(happening_now(f"{kind}.authorized", HOSTILE) for kind in ("cte", "dce"))])
        await stack.settle()
        stack.published = await stack.documents()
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
    ("arguments", "cure"),
    [
        (("get", "shop/nfe/1/never"), "fiscalstream list"),
        (("list", "--status", "cancelled"), "'canceled'"),
        (("tail", "--kind", "nf-e"), "nfe, nfce"),
    ],
)
async def test_a_mistake_is_one_line_with_its_cure(day, arguments, cure):
    ran = await day.run(*arguments)
    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert cure in ran.stderr


async def test_tail_filters_changes_and_notices(day):
    changes = [orjson.loads(record.value)["data"] for record in await day.read(day.topics.status)]
    wanted = [one for one in changes if (one["document"]["kind"], one["document"]["status"]) == ("nfse", "authorized")]
    filters = "--kind", "nfse", "--status", "authorized"
    shown = await values(day, "tail", "--from-start", *filters, "--count", len(wanted))
    assert sorted(shown, key=str) == sorted(wanted, key=str)
    notices = await values(day, "tail", "--from-start", "--notices", "--count", len(DAY.notices))
    assert {f"shop/{notice['event_id']}" for notice in notices} == DAY.notices


async def test_tail_shows_only_what_is_new_and_stops_quietly(day):
    with (day.root / "tail").open("w") as said:
        tail = subprocess.Popen([*COMMAND, "tail"], env=environment(**day.variables), stdout=said, stderr=said)  # noqa: ASYNC220
    ids = (f"NEW-{n}" for n in range(1000))

    async def shows_a_new_one():
        await day.play([happening_now("dce.authorized", next(ids))])
        return (day.root / "tail").read_text().count("\n") > 1

    try:
        await eventually(shows_a_new_one, every=0.5)
        tail.send_signal(signal.SIGINT)
        assert tail.wait(60) == 130
    finally:
        tail.kill()
    for line in (day.root / "tail").read_text().strip().splitlines()[1:]:
        assert re.fullmatch(r"[\d:]{8}Z  shop/dce/7001/NEW-\d+ +release  authorized", line)
