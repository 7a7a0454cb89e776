import time
from contextlib import closing

import pytest
import typer

from fiscalstream import simulator
from fiscalstream.settings import Settings
from ingress.quarantine import LATE, ON_TIME
from ingress.service import open_quarantine, open_spool
from tests.kafka.tools import cli, deliveries, installed
from tests.support.stack import SECRET, WEBHOOK_TOKEN, eventually

AUTHENTIC, FORGED, OTHER_APP = deliveries(2), deliveries(1, secret="another")[0], deliveries(1, app="depot")[0]


@pytest.fixture
def spool(tmp_path):
    with closing(open_spool(Settings(), tmp_path)) as queue:
        yield queue


@pytest.fixture
def quarantined(spool, tmp_path):
    with closing(open_quarantine(Settings(), tmp_path)) as queue:
        queue.put([(AUTHENTIC[0], LATE), (FORGED, ON_TIME), (AUTHENTIC[1], LATE), (OTHER_APP, LATE)])
        yield queue


@pytest.fixture
def run(quarantined, tmp_path):
    def quarantine(*arguments, stdin=None, **settings):
        variables = {"APPS__SHOP__SECRET": SECRET} | settings
        return cli(variables, "quarantine", *arguments, "--data-dir", tmp_path, stdin=stdin)

    return quarantine


def ids(queue):
    return [one.id for one in queue.oldest()]


async def test_the_list_says_which_were_on_time_and_which_verify(run):
    entries = (await run("list", "--json")).values
    assert [(e["id"], e["app"], e["on_time"], e["verifies"]) for e in entries] == [
        (1, "shop", False, True),
        (2, "shop", True, False),
        (3, "shop", False, True),
        (4, "depot", False, None),
    ]
    _, row = (await run("list", "--app", "DEPOT", APPS__SHOP__SECRET=None)).out.splitlines()
    assert (
        row.split()
        == f"4 {OTHER_APP.received_at} depot nfce.authorized {OTHER_APP.event_id} no no secret here no".split()
    )


async def test_a_long_list_is_cut_in_the_open_and_a_sender_s_text_cannot_steer_the_terminal(run, quarantined):
    quarantined.put([(FORGED._replace(event_type="\x1b[2J[bold]"), LATE)] * 600)
    out = (await run("list")).out
    assert "\x1b" not in out
    assert "[bold]" in out
    assert "And 404 more" in out
    assert len((await run("list", "--json")).values) == 604


async def test_only_what_verifies_is_released_and_the_rest_is_an_error(run, quarantined, spool):
    ran = await run("release", "--json")
    assert (ran.status, ran.values) == (1, [{"released": 2, "unverified": 2, "no_room": 0}])
    assert "PREVIOUS_SECRET" in ran.err
    assert ([one.delivery for one in spool.oldest()], ids(quarantined)) == (AUTHENTIC, [2, 4])
    assert ((await run("release", 2)).status, ids(quarantined)) == (1, [2, 4])
    assert ((await run("release", 2, APPS__SHOP__PREVIOUS_SECRET="another")).status, ids(quarantined)) == (0, [4])


async def test_what_the_spool_has_no_room_for_stays(run, quarantined):
    ran = await run("release", 1, 3, SPOOL_MIB=0.001)
    assert (ran.status, ids(quarantined)) == (1, [1, 2, 3, 4])
    assert "no room for 2 deliveries" in ran.err


@pytest.mark.parametrize("command", [["release"], ["discard", "--yes"]])
async def test_an_unknown_id_changes_nothing(run, quarantined, command):
    ran = await run(*command, 1, 99)
    assert (ran.status, ids(quarantined)) == (1, [1, 2, 3, 4])
    assert "id 99" in ran.err


@pytest.mark.parametrize("answer", ["n\n", "\n", ""])
async def test_nothing_is_discarded_without_a_yes(run, quarantined, answer):
    ran = await run("discard", stdin=answer)
    assert (ran.status, ids(quarantined)) == (1, [1, 2, 3, 4])
    assert "Delete 4 deliveries (2 authentic" in ran.err


async def test_only_the_chosen_are_discarded(run, quarantined, spool):
    assert ((await run("discard", 2, stdin="y\n")).status, ids(quarantined)) == (0, [1, 3, 4])
    assert (await run("discard", "--app", "depot", "--yes", "--json")).values == [{"discarded": 1}]
    assert (ids(quarantined), ids(spool)) == ([1, 3], [])


async def test_what_comes_while_the_question_waits_is_kept(run, quarantined, monkeypatch):
    monkeypatch.setattr(typer, "confirm", lambda *_, **__: quarantined.put([(FORGED, LATE)]))
    assert ((await run("discard")).out, ids(quarantined)) == ("Discarded 4 deliveries.\n", [5])


async def test_a_late_delivery_released_beside_a_running_ingress_reaches_kafka(stack):
    stack.variables["APPS__SHOP__TOKEN"] = WEBHOOK_TOKEN
    stack.ingress = stack.launch("ingress")
    await stack.ready(stack.ingress)
    _, webhook = simulator.sample("nfce.authorized")
    late = webhook.headers(SECRET, token=WEBHOOK_TOKEN, now=time.time() - 3600)
    assert await stack.post(webhook, headers=late) == 202
    ran = await cli(stack.variables, "quarantine", "release", "--data-dir", stack.ingress.directory)
    assert (ran.status, ran.out.startswith("Released 1 delivery ")) == (0, True)
    await installed(stack.settings)
    (record,) = await eventually(lambda: stack.read(stack.topics.deliveries))
    assert record.value == webhook.body
