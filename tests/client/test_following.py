"""docs/following.md on one real stack: `wait`, `changes`, the page's snippets and its three examples."""

import asyncio
import re
import shutil
import signal
import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import orjson
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

import fiscalstream
from fiscalstream import simulator
from fiscalstream.client import lookups
from fiscalstream.kafka.connection import client_options, reading
from fiscalstream.simulator.live import happening_now
from tests.support.processes import environment, start
from tests.support.stack import Stack, eventually

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/following.md").read_text()


@pytest.fixture(scope="module")
async def shop(kafka, tmp_path_factory):
    """After a short day, whose every change is on the status topic twice, and then a tombstone and a later type."""
    async with Stack(tmp_path_factory.mktemp("shop"), kafka) as stack:
        await stack.start()
        await stack.play([*simulator.day(30, seed=3).webhooks, happening_now("nfce.authorized", "SALE-1")])
        await stack.settle()
        async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
            for one in await stack.read(stack.topics.status):
                await producer.send(one.topic, one.value, one.key, one.partition)
            for value in (None, b'{"type": "fiscalstream.later"}'):
                await producer.send(stack.topics.status, value, b"other", 0)
        yield stack


@pytest.fixture
async def client(shop):
    async with fiscalstream.Client(shop.settings) as client:
        yield client


async def published(stack):
    """The status topic's changes by id, in the order of their first appearance."""
    events = [orjson.loads(one.value) for one in await stack.read(stack.topics.status) if one.key != b"other"]
    return {event["id"]: fiscalstream.Change.model_validate(event["data"]) for event in events}


def id_of(change):
    return f"{change.document.subject}@{change.document.version}"


@contextmanager
def running(stack, *command):
    """Killed with SIGKILL on leaving, if it is still running."""
    output = stack.root / "output"
    with output.open("w") as stdout:
        process = start(command, environment(**stack.variables), stack.root, stdout, sys.stderr)
    process.lines = lambda: output.read_text().splitlines()
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def test_a_wait_ends_with_each_result_even_the_same_rejection_again(shop, client):
    subject = "shop/nfce/7001/SALE%202%2F26"
    assert await client.wait(subject, timeout=0.2) is None
    assert await client.wait(subject, timeout=0) is None
    waiting = asyncio.create_task(client.wait(subject))
    rejection = happening_now("nfce.rejected", "SALE 2/26")
    await shop.play([rejection])
    rejected = await waiting
    assert (rejected.status, rejected.version) == ("rejected", 1)

    waiting = asyncio.create_task(client.wait(subject, after=1))
    for event_id in range(1, 100):  # only one that comes after the wait has begun ends it
        await shop.play([rejection._replace(event_id=str(event_id))])
        if (await asyncio.wait([waiting], timeout=0.5))[0]:
            break
    assert await waiting == rejected


async def test_changes_are_the_status_topics_however_often_they_are_resumed(shop, client, monkeypatch):
    monkeypatch.setattr(lookups, "_PAGE", 7)
    expected, seen, cursor = await published(shop), {}, None
    async with asyncio.timeout(90):
        while len(seen) < len(expected):
            changes = client.changes(cursor=cursor)
            for _ in range(10):
                change = await anext(changes)
                seen[id_of(change)], cursor = change, changes.cursor
                if len(seen) == len(expected):
                    break
    assert seen == expected


async def test_changes_from_the_latest_leave_out_the_past_and_other_kinds(shop, client):
    changes = client.changes(start="latest", kind="dce", app="shop", issuer_tax_id="11.222.333/0001-81")
    first = asyncio.create_task(anext(changes))
    await eventually(lambda: changes.cursor)
    await shop.deliver(happening_now("cte.authorized", "BOX-1"), happening_now("dce.authorized", "BOX-2"))
    assert (await asyncio.wait_for(first, 90)).document.id == "BOX-2"


async def test_the_pages_python_runs(shop):
    waits, follows = re.findall(r"^```python\n(.*?)^```", PAGE, re.S | re.M)
    with running(shop, sys.executable, "-u", "-c", waits + follows) as process:
        await eventually(lambda: process.poll() is not None or len(process.lines()) > 10)
        assert process.poll() is None
        assert process.lines()[0] == "authorized release"
        assert process.lines()[1].startswith("shop/")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
async def test_the_pages_curl_commands_run(shop):
    waits, pages, streams = re.findall(r"^```sh\n(curl .*?)^```", PAGE, re.S | re.M)
    for command, expected in ((waits, '"clearance":"release"'), (pages, '"next":"'), (streams, "data: {")):
        with running(shop, "sh", "-c", f"exec {command}") as process:
            await eventually(lambda expected=expected, process=process: expected in "".join(process.lines()))


async def test_the_till_follows_an_offline_note_to_its_authorization(node, shop):
    with running(shop, "node", ROOT / "examples/till.mjs", "shop", "7001", "SALE #3") as till:
        for count, event_type in enumerate(("nfce.contingency_issued", "nfce.rejected", "nfce.authorized"), 1):
            await shop.play([happening_now(event_type, "SALE #3")])
            await eventually(lambda count=count: len(till.lines()) == count)
        assert till.wait(60) == 0
        assert till.lines() == [
            "release: contingency_pending, version 1",
            "hold: rejected rejected_after_contingency, version 2",
            "release: authorized, version 3",
        ]


# Runs a program, and kills it just before the Nth statement that holds some words.
KILLED_BEFORE = """
import itertools, os, runpy, sys, psycopg
words, nth, matches = sys.argv.pop(1), int(sys.argv.pop(1)), itertools.count(1)
execute = psycopg.AsyncConnection.execute
def execute_or_die(db, statement, *values):
    if words in statement and next(matches) == nth:
        os.kill(os.getpid(), 9)
    return execute(db, statement, *values)
psycopg.AsyncConnection.execute = execute_or_die
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


async def test_the_postgresql_mirror_applies_each_change_once_through_kills_and_repeats(postgres, shop):
    psycopg = pytest.importorskip("psycopg")
    mirror = ROOT / "examples/postgres_mirror.py", postgres

    def rows(query):
        with psycopg.connect(postgres) as db:
            return db.execute(query).fetchall()

    def sizes():
        return [len(rows(f"SELECT * FROM {table}")) for table in ("documents", "journal", "progress")]

    def killed_before(words, nth):
        with running(shop, sys.executable, "-c", KILLED_BEFORE, words, str(nth), *mirror) as process:
            assert process.wait(120) == -signal.SIGKILL

    killed_before("INTO progress", 1)
    assert sizes() == [0, 0, 0]
    killed_before("INTO journal", 20)
    assert sizes()[1:] == [19, 1]

    with running(shop, sys.executable, *mirror):
        await shop.deliver(happening_now("nfce.canceled", "SALE-4"))
        changes = await published(shop)
        await eventually(lambda: len(rows("SELECT * FROM journal")) >= len(changes), every=0.5)
    assert Counter(rows("SELECT subject || '@' || version FROM journal")) == Counter((id,) for id in changes)
    expected = {change.document.subject: change.document.status for change in changes.values()}
    assert dict(rows("SELECT subject, status FROM documents")) == expected

    # It resumes from its cursor. From the beginning, it would write the past again.
    async with fiscalstream.Client(shop.settings) as client:
        latest = client.changes(start="latest")
        step = asyncio.create_task(anext(latest))
        cursor = await eventually(lambda: latest.cursor)
        step.cancel()
    with psycopg.connect(postgres) as db:
        db.execute("TRUNCATE documents, journal")
        db.execute("UPDATE progress SET cursor = %s", [cursor])
    await shop.deliver(*(happening_now("dce.authorized", id) for id in ("BOX-4", "BOX-5")))
    killed_before("INTO journal", 2)
    assert rows("SELECT subject FROM journal") in ([("shop/dce/7001/BOX-4",)], [("shop/dce/7001/BOX-5",)])


# Runs a program whose `print` raises for one change.
FAILS_ON = """
import runpy, sys
bad, program, real_print = sys.argv.pop(1), sys.argv.pop(1), print
def print_or_fail(*values, **options):
    if values[:1] == (bad,):
        raise ConnectionError("the warehouse is away")
    real_print(*values, **options)
runpy.run_path(program, {"print": print_or_fail}, run_name="__main__")
"""


async def test_the_faust_agent_tells_of_every_clearance_even_one_that_failed(shop):
    await shop.deliver(happening_now("cte.authorized", "BOX-3"))  # published once, so it has no second chance
    agent = ROOT / "examples/faust_agent.py", "worker"
    changes = await published(shop)
    expected = {f"{id} {one.document.clearance}" for id, one in changes.items() if "clearance" in one.changed}

    def told(process):
        return {line for line in process.lines() if line.startswith("shop/")}

    async def has_committed_everything():
        async with reading(shop.settings, group_id="warehouse-agent") as consumer:
            ends = await consumer.end_offsets([TopicPartition(shop.topics.status, n) for n in range(4)])
            return ends == {partition: await consumer.committed(partition) for partition in ends}

    with running(shop, sys.executable, "-c", FAILS_ON, "shop/cte/7001/BOX-3@1", *agent) as process:
        assert await asyncio.to_thread(process.wait, 120) != 0
        before = told(process)
    assert before
    with running(shop, sys.executable, *agent) as process:
        await eventually(has_committed_everything, every=0.5)
        assert before | told(process) == expected
        process.terminate()
        assert await asyncio.to_thread(process.wait, 60) == 0
