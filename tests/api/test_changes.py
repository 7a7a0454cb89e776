"""`/v1/changes`, on either of two workers. test_on_kafka.py runs some of these on real processes."""

import asyncio
import socket
from contextlib import asynccontextmanager
from itertools import cycle
from random import Random

import orjson
import pytest

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from streams.queries.change_cursor import Cursor
from streams.web.api import changes
from tests.api.fake_documents import fake_document, subject_of
from tests.api.test_waits import OTHER, TAX_ID, until_held
from tests.support.access import bearer, call, new_token
from tests.support.build import ISSUER, key, result
from tests.support.in_process import InProcessStack
from tests.support.stack import API_TOKEN, AUTH


@pytest.fixture
async def small(tmp_path):
    """For a test that tampers with the status topic. Its partition 0 has one record."""
    async with InProcessStack(tmp_path) as stack:
        while not stack.table.logs[stack.topics.status, 0]:
            await stack.deliver(fake_document("nfce", TAX_ID).result("authorized"))
        yield stack


async def to_the_end(cluster, query="", cursor=None, headers=AUTH):
    """The events and the last cursor. Each page is from the other worker."""
    events, workers = [], cycle(cluster.workers)
    while True:
        path = f"/v1/changes?{query}" + f"&cursor={cursor}" * bool(cursor)
        status, page = await cluster.view(path, next(workers), headers)
        assert status == 200, page
        events, cursor = events + page["items"], page["next"]
        if not page["items"]:
            return events, cursor


async def published(cluster):
    return [orjson.loads(record.value) for record in await cluster.read(cluster.topics.status)]


def by_subject(events):
    """A stable sort, so each document's events keep their order."""
    return sorted(events, key=lambda event: event["subject"])


@asynccontextmanager
async def stream(cluster, worker, query="", **headers):
    """Gives a function that reads the next block of lines as a dict, which is empty at the stream's end."""
    headers = AUTH | {"Accept": "text/event-stream"} | headers
    async with cluster.http.get(f"{worker.url}/v1/changes?{query}", headers=headers) as answer:
        assert (answer.status, answer.content_type) == (200, "text/event-stream")

        async def block():
            return dict(
                line.split(": ", 1) for line in (await answer.content.readuntil(b"\n\n")).decode().split("\n") if line
            )

        yield block
        answer.close()


async def events_of(block, how_many):
    """The next events, and the last one's id."""
    events = []
    while len(events) < how_many:
        found = await block()
        assert found
        events += [orjson.loads(found["data"])] if "data" in found else []
    return events, found["id"]


@pytest.mark.parametrize("limit", [13, 1000])
async def test_the_pages_are_the_status_topic(cluster, limit):
    events, _ = await to_the_end(cluster, f"limit={limit}")
    assert by_subject(events) == by_subject(await published(cluster))
    assert len((await cluster.view("/v1/changes?limit=13"))[1]["items"]) == 13


async def test_filters_leave_out_the_rest_and_no_page_is_empty_before_the_end(cluster):
    await cluster.deliver(fake_document("dce", OTHER, company="other").result("authorized"))
    everything = await published(cluster)
    for wanted in ({"app": "lab"}, {"app": "shop", "kind": "nfe"}, {"issuer_tax_id": OTHER}):
        events, _ = await to_the_end(cluster, "limit=5&" + "&".join(map("=".join, wanted.items())))
        expected = [event for event in everything if wanted.items() <= event["data"]["document"].items()]
        assert 0 < len(events) < len(everything)
        assert by_subject(events) == by_subject(expected)


async def test_latest_skips_the_past_and_a_waiting_page_comes_with_the_first_match(cluster):
    _, page = await cluster.view("/v1/changes?start=latest&wait=0.05")
    assert page["items"] == []
    path = f"/v1/changes?start=latest&kind=cte&wait=25&cursor={page['next']}"
    pages = asyncio.gather(*(cluster.get(worker, path) for worker in cluster.workers))
    await until_held(cluster, 1)
    await cluster.deliver(fake_document("nfce", TAX_ID).result("authorized"))
    await cluster.deliver((one := fake_document("cte", TAX_ID)).result("authorized"))
    assert [[event["id"] for event in page["items"]] for _, page in await pages] == [[f"{subject_of(one)}@1"]] * 2


async def test_a_stream_resumes_on_another_worker_after_any_event_and_goes_on_with_new_ones(cluster):
    everything = await published(cluster)
    async with stream(cluster, cluster.workers[0]) as block:
        first, last_id = await events_of(block, 37)
    async with stream(cluster, cluster.workers[1], "start=latest", **{"Last-Event-ID": last_id}) as block:
        rest, _ = await events_of(block, len(everything) - 37)
        assert by_subject(first + rest) == by_subject(everything)
        await cluster.deliver((one := fake_document("nfce", TAX_ID)).result("authorized"), one.result("canceled", 60))
        assert [event["id"] for event in (await events_of(block, 2))[0]] == [f"{subject_of(one)}@{n}" for n in (1, 2)]
    await until_held(cluster, 0, "streams")


async def test_an_idle_stream_gives_its_place_again_and_again_and_ends_with_its_token(cluster, monkeypatch):
    monkeypatch.setattr(changes, "_KEEP_ALIVE_SECONDS", 0.05)
    headers = bearer(await new_token(cluster, "follower", issuer_tax_ids=[TAX_ID]))
    async with stream(cluster, cluster.worker, "start=latest", **headers) as block:
        assert len({(await block())["id"] for _ in range(3)}) == 1
        theirs, mine = fake_document("nfce", OTHER, company="other"), fake_document("nfce", TAX_ID)
        await cluster.deliver(theirs.result("authorized"), mine.result("authorized"))
        assert [event["subject"] for event in (await events_of(block, 1))[0]] == [subject_of(mine)]
        assert (await call(cluster, "DELETE", "/v1/tokens/follower"))[0] == 204
        while found := await block():
            assert "data" not in found


async def test_a_reader_that_stalls_holds_up_no_other_and_loses_its_place(small, monkeypatch):
    cluster, following = small, small.worker.context.following
    monkeypatch.setattr(following.stream_slots, "_most", 1)
    monkeypatch.setattr(changes, "_STALLED_SECONDS", 1)
    log = cluster.table.logs[cluster.topics.status, 0]
    log += [log[0]._replace(offset=offset) for offset in range(len(log), 8000)]  # more than the kernel buffers
    with socket.create_connection(("127.0.0.1", cluster.worker.port)) as stalled:
        head = f"Host: worker\r\nAuthorization: Bearer {API_TOKEN}\r\nAccept: text/event-stream"
        stalled.sendall(f"GET /v1/changes HTTP/1.1\r\n{head}\r\n\r\n".encode())
        await until_held(cluster, 1, "streams", [cluster.worker])
        status, problem = await cluster.get(cluster.worker, "/v1/changes", AUTH | {"Accept": "text/event-stream"})
        assert (status, "limit of 1 streams" in problem["detail"]) == (503, True)
        assert len((await cluster.view("/v1/changes"))[1]["items"]) == 100
        await until_held(cluster, 0, "streams")


async def test_a_cursor_of_a_topic_that_was_rebuilt_or_cut_short_reads_everything_again(cluster, monkeypatch):
    everything, cursor = await to_the_end(cluster)
    (ahead := Cursor.read(cursor)).offsets[0] += 1
    assert (await to_the_end(cluster, cursor=cursor))[0] == []
    assert by_subject((await to_the_end(cluster, cursor=str(ahead)))[0]) == by_subject(everything)
    monkeypatch.setattr(cluster.table, "topic_id", "second")
    assert by_subject((await to_the_end(cluster, "start=latest", cursor))[0]) == by_subject(everything)


async def test_a_full_page_passes_the_turn_to_the_next_partition(cluster):
    partitions = {record.key.decode(): record.partition for record in await cluster.read(cluster.topics.status)}
    seen, cursor = [], ""
    for _ in set(partitions.values()):
        _, page = await cluster.view(f"/v1/changes?limit=1{cursor}")
        seen, cursor = [*seen, partitions[page["items"][0]["subject"]]], f"&cursor={page['next']}"
    assert sorted(seen) == sorted(set(partitions.values()))


async def test_a_strangers_record_is_skipped(small):
    cluster = small
    _, cursor = await to_the_end(cluster)
    log = cluster.table.logs[cluster.topics.status, 0]
    for value in (
        b"",
        b"not json",
        b"[]",
        b'{"data": {"document": 1}}',
        log[0].value.replace(b",", b",\n"),
        log[0].value,
    ):
        cluster.table.append(cluster.topics.status, 0, b"key", value, [])
    assert (await to_the_end(cluster, cursor=cursor))[0] == [orjson.loads(log[0].value)]


def test_a_cursor_reads_back_fits_in_a_url_and_is_refused_if_cut_short():
    chance = Random(1)
    for partitions in (1, 2, 3, 12, limits.PARTITIONS):
        cursor = Cursor(chance.randbytes(8), [chance.randrange(2**40) for _ in range(partitions)], partitions)
        text = str(cursor)
        assert Cursor.read(text) == cursor
        assert len(text) < 7000
        for damaged in (text[:-1], text[:-7], text[1:], "é", "null"):
            with pytest.raises(BadRequestError, match="cut short"):
                Cursor.read(damaged)


def test_a_stored_cursor_of_format_1_is_still_read():
    assert Cursor.read("ATEyMzQ1Njc4AAIAAAAAAAAAARFwASoF8gAyC5bZ") == Cursor(b"12345678", [0, 70_000, 5_000_000_000], 2)


async def test_an_open_stream_of_an_issuer_gets_a_keyless_change_of_a_company_that_it_had_not_known(small):
    query = f"start=latest&issuer_tax_id={ISSUER}"
    async with asyncio.timeout(10), stream(small, small.workers[0], query) as block:
        await block()
        await small.table.run(result(1, "Negada", "nfce", "UNKNOWN", "8002"))
        await small.table.run(result(2, "Autorizada", "nfce", "FIRST", "8001", ChaveAcesso=key(1, "nfce")))
        await small.table.run(result(3, "Negada", "nfce", "KEYLESS", "8001"))
        events, _ = await events_of(block, 2)
    assert {event["data"]["document"]["id"] for event in events} == {"FIRST", "KEYLESS"}
