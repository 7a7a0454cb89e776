"""`tail`, and the other reading commands once more, on real Kafka."""

import re
import signal

import orjson
import pytest

from fiscalstream.simulator.live import happening_now
from tests.commands import test_read
from tests.commands.test_read import CANCELED, DAY, play_a_day, values
from tests.support.stack import Stack, eventually
from tests.support.terminal import Terminal


@pytest.fixture(scope="module")
async def day(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("day"), kafka) as stack:
        await play_a_day(await stack.start())
        yield stack


async def test_get_and_list_are_as_in_process(day):
    await test_read.test_get_finds_a_document_and_its_history_by_any_name(day, [CANCELED.subject])
    await test_read.test_list_filters_and_gives_scripts_everything(day)


async def test_tail_filters_changes_and_notices(day):
    changes = [orjson.loads(record.value)["data"] for record in await day.read(day.topics.status)]
    wanted = [one for one in changes if (one["document"]["kind"], one["document"]["status"]) == ("nfse", "authorized")]
    filters = "--kind", "nfse", "--status", "authorized"
    shown = await values(day, "tail", "--from-start", *filters, "--count", len(wanted))
    assert sorted(shown, key=str) == sorted(wanted, key=str)
    notices = await values(day, "tail", "--from-start", "--notices", "--count", len(DAY.notices))
    assert {f"shop/{notice['event_id']}" for notice in notices} == DAY.notices


async def test_tail_shows_only_what_is_new_and_stops_quietly(day):
    ids = (f"NEW-{n}" for n in range(1000))

    async def shows_a_new_one():
        await day.play([happening_now("dce.authorized", next(ids))])
        return tail.text.count("\n") > 1

    with Terminal(day.root, "tail", **day.variables) as tail:
        await eventually(shows_a_new_one, every=0.5)
        tail.process.send_signal(signal.SIGINT)
        assert await tail.exit_status() == 130
        for line in tail.text.strip().splitlines()[1:]:
            assert re.fullmatch(r"[\d:]{8}Z  shop/dce/7001/NEW-\d+ +release  authorized", line)
