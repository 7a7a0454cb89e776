"""`wait`, `changes` and the till, before a server that is slow, away or of a later release."""

import asyncio
import subprocess
from pathlib import Path

import orjson
import pytest
from aiohttp import web

import fiscalstream
from fiscalstream.client import api, lookups
from streams.web.api.problems import problem
from tests.client.scripted_api import answering, hanging_up, restoring, scripted, silent, time_is_up
from tests.client.test_subscribe import record
from tests.support.processes import environment, free_port

SUBJECT = "shop/nfce/7001/SALE-1"


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(api, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(lookups, "_LAST_ANSWER_SECONDS", 0.3)


def event(version, **more):
    return orjson.loads(record(version, **more))


def document(version, **fields):
    return lambda _: web.json_response(event(version, **fields)["data"]["document"])


def page(cursor, *events):
    return lambda _: web.json_response({"items": events, "next": cursor})


def sent(client, name):
    return [url.query.get(name) for url in client.asked]


async def test_a_long_wait_is_made_of_polls_within_the_apis_limit():
    async with answering(time_is_up, restoring, hanging_up, hanging_up, time_is_up, document(3)) as client:
        assert (await client.wait(SUBJECT, after=2, timeout=3600)).version == 3
        assert (await client.wait(SUBJECT, after=2, timeout=None)).version == 3
    assert {(url.path, url.query_string) for url in client.asked} == {
        (f"/v1/documents/{SUBJECT}", "after=2&wait=60.000")
    }


async def test_a_poll_asks_only_for_the_time_that_is_left():
    async with answering(restoring, document(1)) as client:
        await client.wait(SUBJECT, timeout=50)
    first, second = map(float, sent(client, "wait"))
    assert second < first <= 50


@pytest.mark.parametrize("answer", [time_is_up, restoring, hanging_up, silent])
async def test_a_wait_ends_with_none_whatever_the_server_does(answer):
    async with answering(answer) as client:
        assert await client.wait(SUBJECT, timeout=0.05) is None


@pytest.mark.parametrize("timeout", [0, -1])
async def test_a_wait_with_no_time_left_still_looks_once(timeout, monkeypatch):
    monkeypatch.setattr(lookups, "_LAST_ANSWER_SECONDS", 60)
    async with answering(time_is_up, document(1)) as client:
        assert await client.wait(SUBJECT, timeout=timeout) is None
        assert (await client.wait(SUBJECT, timeout=timeout)).version == 1


async def test_a_wait_outlasts_a_worker_that_is_not_there_and_says_so_once(caplog):
    port = free_port()
    async with fiscalstream.Client(url=f"http://127.0.0.1:{port}", token="t") as client:
        waiting = asyncio.create_task(client.wait(SUBJECT))
        await asyncio.sleep(0.1)
        async with scripted(document(1), port=port):
            assert (await waiting).version == 1
    assert caplog.text.count("no worker answers") == 1


async def test_a_worker_that_is_full_is_left_alone_for_as_long_as_it_asks():
    async with answering(lambda _: problem(503, "too many waits", {"Retry-After": "30"}), document(1)) as client:
        assert await client.wait(SUBJECT, timeout=0.1) is None


async def test_many_waits_hold_up_neither_each_other_nor_a_look_up():
    everybody = asyncio.Barrier(121)

    async def once_all_have_asked(request):
        await everybody.wait()
        return document(1)(request)

    async with answering(once_all_have_asked) as client:
        found = await asyncio.gather(*(client.wait(SUBJECT) for _ in range(120)), client.document(SUBJECT))
    assert [one.version for one in found] == [1] * 121


@pytest.mark.parametrize(
    ("status", "error"), [(400, fiscalstream.BadRequestError), (401, fiscalstream.NeedsOperatorError)]
)
async def test_a_refusal_is_not_waited_out(status, error):
    async with answering(lambda _: problem(status, "no")) as client:
        with pytest.raises(error):
            await client.wait(SUBJECT)
        with pytest.raises(error):
            await anext(client.changes())


async def test_the_cursor_never_passes_a_change_that_is_yet_to_be_given():
    async with answering(page("b", event(1), event(2), event(3)), page("c"), page("d", event(4), event(5))) as client:
        changes = client.changes(cursor="a")
        assert changes.cursor == "a"
        given = [((await anext(changes)).document.version, changes.cursor) for _ in range(5)]
    assert given == [(1, "a"), (2, "a"), (3, "b"), (4, "c"), (5, "d")]


async def test_an_outage_does_not_move_the_start_of_a_reader_of_the_latest():
    async with answering(page("then"), restoring, hanging_up, hanging_up, page("now", event(1))) as client:
        await anext(client.changes(start="latest", kind="nfe"))
    assert sent(client, "cursor") == [None, *["then"] * 4]
    assert sent(client, "wait") == ["0.000", *["60.000"] * 4]
    assert (set(sent(client, "start")), set(sent(client, "kind"))) == ({"latest"}, {"nfe"})


async def test_a_page_that_takes_longer_than_its_wait_is_got_in_the_end(monkeypatch):
    monkeypatch.setattr(api.limits, "WAIT_SECONDS", 0)
    monkeypatch.setattr(api, "_OVERDUE_SECONDS", 0.02)

    async def slow(request):
        await asyncio.sleep(0.1)
        return page("b", event(1))(request)

    async with answering(silent, slow) as client, asyncio.timeout(30):
        assert (await anext(client.changes(cursor="a"))).document.version == 1


async def test_changes_go_on_after_a_step_that_timed_out():
    async with answering(silent, page("b", event(1))) as client:
        changes = client.changes(cursor="a")
        step = asyncio.create_task(anext(changes))
        while not client.asked:
            await asyncio.sleep(0.01)
        step.cancel()
        assert (await anext(changes)).document.version == 1
    assert sent(client, "cursor") == ["a", "a"]


async def test_an_unknown_type_is_skipped_and_an_unreadable_change_is_not():
    later, unreadable = event(9, type="fiscalstream.later"), event(2, clearance="maybe")
    async with answering(page("b", later, event(1), later), page("c", unreadable)) as client:
        changes = client.changes(cursor="a")
        assert (await anext(changes)).document.version == 1
        with pytest.raises(fiscalstream.NeedsOperatorError, match=r"a@2 cannot be read.*upgrade"):
            await anext(changes)
        assert changes.cursor == "b"


async def test_several_statuses_are_sent_with_commas():
    async with answering(page(None)) as client:
        for status in (["rejected", "canceled"], "rejected"):
            assert [one async for one in client.documents(status=status)] == []
    assert sent(client, "status") == ["rejected,canceled", "rejected"]


async def till(server, *arguments):
    """Its exit status, and the lines of its standard output."""
    command = ["node", Path(__file__).parents[2] / "examples/till.mjs", "shop", "7001", *arguments]
    options = {"env": environment(API_URL=server.url, API_TOKEN="t"), "capture_output": True, "text": True}
    ran = await asyncio.to_thread(subprocess.run, command, timeout=90, **options)
    print(ran.stderr)
    return ran.returncode, ran.stdout.splitlines()


async def test_the_till_waits_through_everything_that_is_not_final(node):
    offline = document(1, status="contingency_pending")
    reason = {"code": "725", "message": "x\nrelease: authorized"}
    rejected = document(2, status="rejected", clearance="hold", reason=reason)
    async with scripted(time_is_up, restoring, offline, hanging_up, rejected, rejected, document(3)) as server:
        status, lines = await till(server, "SALE #1/2")
    assert status == 0
    assert [line.partition(":")[0] for line in lines] == ["release", "hold", "hold", "release"]
    assert sent(server, "after") == list("0001122")
    assert {url.raw_path for url in server.asked} == {"/v1/documents/shop/nfce/7001/SALE%20%231%2F2"}


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (document(1, clearance="hold", flags=["contradiction"]), (1, ["hold: authorized contradiction, version 1"])),
        (lambda _: problem(401, "the token was revoked"), (1, [])),
        (restoring, (2, [])),
    ],
    ids=["flagged", "revoked", "away"],
)
async def test_the_till_releases_nothing_without_a_clear_yes(node, answer, expected):
    async with scripted(answer) as server:
        assert await till(server, "SALE-1", "--seconds", "0.5" if answer is restoring else "60") == expected
