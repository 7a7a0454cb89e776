"""One simulated day, read as other systems read it: the client, the examples, the docs' snippets, and Java."""

import asyncio
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import aclosing, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import orjson
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

import fiscalstream
from fiscalstream import simulator, subjects
from fiscalstream.client import lookups
from fiscalstream.kafka.connection import client_options, reading
from fiscalstream.simulator.live import happening_now
from fiscalstream_cli.local.java import KAFKA_VERSION, class_path, java
from tests.support.processes import environment, free_port
from tests.support.stack import Stack, eventually

ROOT = Path(__file__).parents[2]
DAY = simulator.day(150, seed=3)
AWKWARD_IDS = "a/b", "..", "50% off?#", "%2F", "ação 1"
SNIPPETS = [
    pytest.param(code, id=f"{page}-{n}")
    for page in ("README.md", "docs/subscribing.md")
    for n, code in enumerate(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M), 1)
]


@pytest.fixture(scope="module")
async def day(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("day"), kafka) as stack:
        await stack.start()
        await stack.play([*DAY.webhooks, *(happening_now("dce.authorized", id) for id in AWKWARD_IDS)])
        await stack.settle()
        stack.published, stack.status = await stack.documents(), await stack.read(stack.topics.status)
        yield stack


@pytest.fixture
async def client(day, monkeypatch):
    monkeypatch.setattr(lookups, "_PAGE", 40)
    async with fiscalstream.Client(day.settings) as client:
        yield client


def story(name):
    return next(story for story in DAY.cases if story.name == name)


@contextmanager
def python(stack, *arguments, **settings):
    """Killed with SIGKILL on leaving, if it is still running."""
    with (stack.root / "said").open("w") as said:
        options = {"env": environment(**stack.variables | settings), "cwd": stack.root, "stdout": said, "stderr": said}
        process = subprocess.Popen([sys.executable, "-u", *arguments], **options)
    process.said = (stack.root / "said").read_text
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def test_a_list_holds_every_document_as_published_across_pages(day, client):
    listed = [document.model_dump(mode="json") async for document in client.documents()]
    expected = [document for document in day.published.values() if document["status"] != "merged"]
    assert len(expected) > 120
    assert sorted(listed, key=lambda d: d["subject"]) == sorted(expected, key=lambda d: d["subject"])


async def test_filters_narrow_a_list(client):
    denied = story("nfe denied on verification")
    found = client.documents(kind="nfe", flag="verification_rejected", access_key=f"NFe{denied.access_key}")
    assert [document.subject async for document in found] == [denied.subject]
    assert [one async for one in client.documents(updated_since=datetime.now(UTC))] == []


@pytest.mark.parametrize("id", AWKWARD_IDS)
async def test_a_subject_stands_in_the_url_as_it_is(client, id):
    subject = subjects.join("shop", "dce", "7001", id)
    assert (await client.document(subject)).id == id
    assert [entry.event_type for entry in await client.history(subject)] == ["dce.authorized"]


async def test_an_unknown_subject_has_no_document_and_no_history(client):
    assert await client.document("shop/nfe/7001/never") is None
    assert await client.history("shop/nfe/7001/never") == []


async def test_the_other_look_ups_are_typed_too(client):
    assert {f"shop/{notice.event_id}" async for notice in client.notices()} == DAY.notices
    rejected = story("nfce offline then rejected").subject
    assert rejected in [item.document.subject async for item in client.attention(why="offline_rejected")]
    books = [book async for book in client.month("2026-12", issuer_tax_id="11.222.333/0001-81")]
    assert {book.kind for book in books} == {"nfe", "nfce", "cte", "dce", "nfse"}
    assert [letter async for letter in client.dead_letters()] == []
    assert (await client.feed()).notices == len(DAY.notices)


async def test_a_wrong_filter_or_token_names_its_cure(day, client):
    with pytest.raises(fiscalstream.BadRequestError, match=r"status is not valid.*'canceled'"):
        await anext(client.documents(status="cancelled"))
    async with fiscalstream.Client(day.settings, token="wrong") as stranger:
        with pytest.raises(fiscalstream.NeedsOperatorError, match="FISCALSTREAM_API_TOKEN"):
            await stranger.feed()


async def test_notices_can_be_subscribed_to(day):
    async with aclosing(fiscalstream.subscribe_notices("mail", settings=day.settings)) as notices:
        assert {f"shop/{(await anext(notices)).event_id}" for _ in DAY.notices} == DAY.notices


async def test_kafkas_own_console_consumer_reads_the_status_topic(day):
    jars = await asyncio.to_thread(class_path, f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}")
    command = [java(), "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-cp", jars]
    command += ["org.apache.kafka.tools.consumer.ConsoleConsumer", "--bootstrap-server", day.settings.kafka_bootstrap]
    command += ["--topic", day.topics.status, "--from-beginning", "--max-messages", str(len(day.status))]
    ran = await asyncio.to_thread(subprocess.run, command, capture_output=True, timeout=180, check=True)
    assert sorted(ran.stdout.splitlines()) == sorted(record.value for record in day.status)


@pytest.mark.parametrize("code", SNIPPETS)
async def test_a_snippet_of_the_docs_runs_and_prints_a_document(day, code):
    """One that subscribes never ends, so it has to be still running. Any other has to end well."""
    follows = "subscribe(" in code
    with python(day, "-c", code) as process:
        await eventually(lambda: process.poll() is not None or (follows and "shop/" in process.said()))
        assert process.poll() == (None if follows else 0), process.said()
        assert any(subject in process.said() for subject in day.published), process.said()


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("nfe authorized", "SHIP"),
        ("nfe canceled", "HOLD: .* is canceled"),
        ("nfe denied on verification", "HOLD: .* is authorized verification_rejected"),
        ("nfe of a supplier", "HOLD: .*no document of ours"),
    ],
)
async def test_ship_or_hold_goes_by_the_clearance(day, name, verdict):
    with python(day, ROOT / "examples/ship_or_hold.py", *re.findall("....", story(name).access_key)) as process:
        assert process.wait(90) == (verdict != "SHIP")
        assert re.fullmatch(verdict, process.said().strip())


async def test_ship_or_hold_holds_whenever_it_is_not_sure(day):
    (old,) = day.published[story("nfce canceled and issued again").subject]["other_keys"]
    good = story("nfe authorized").access_key
    for key, settings, reason in (
        (old["access_key"], {}, "is canceled"),
        ("1" * 44, {}, "no document has this key"),
        ("", {}, "not an access key"),
        (good, {"API_URL": f"http://127.0.0.1:{free_port()}"}, "no worker answers"),
    ):
        with python(day, ROOT / "examples/ship_or_hold.py", key, **settings) as process:
            assert process.wait(90) == 1
            assert re.match(f"HOLD: .*{reason}", process.said())


# Dies inside the transaction of its 60th new change, between the version and the effect.
KILLED_MIDWAY = """
import itertools, os, runpy, sqlite3, sys
entries, connect = itertools.count(1), sqlite3.connect
def trace(statement):
    if "INTO journal" in statement and next(entries) == 60:
        os.kill(os.getpid(), 9)
sqlite3.connect = lambda path: (db := connect(path), db.set_trace_callback(trace))[0]
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


async def test_the_mirror_applies_each_change_once_through_kills_and_repeats(day):
    """It leaves repeats on the topic, so it comes last."""
    async with AIOKafkaProducer(**client_options(day.settings)) as producer:
        for one in day.status:
            await producer.send(one.topic, one.value, one.key, one.partition)
    await day.play([happening_now("dce.canceled", id) for id in AWKWARD_IDS])
    await day.settle()
    records = await day.read(day.topics.status)
    once = Counter({(one.key.decode(), orjson.loads(one.value)["data"]["document"]["version"]) for one in records})
    assert len(records) == len(once) + len(day.status)

    def rows(query):
        with closing(sqlite3.connect(day.root / "erp.db")) as db:
            return db.execute(query).fetchall()

    mirror = ROOT / "examples/erp_mirror.py", "erp.db"
    for kills in (1, 2):
        with python(day, "-c", KILLED_MIDWAY, *mirror) as process:
            assert process.wait(120) == -9, process.said()
        assert rows("SELECT count(*) FROM journal") == [(59 * kills,)]

    async def has_read_everything():
        async with reading(day.settings, group_id="erp-mirror") as consumer:
            places = {TopicPartition(one.topic, one.partition) for one in records}
            return sum([await consumer.committed(place) or 0 for place in places]) == len(records)

    with python(day, *mirror):
        await eventually(has_read_everything)
    assert Counter(rows("SELECT subject, version FROM journal")) == once
    expected = {subject: document["status"] for subject, document in (await day.documents()).items()}
    assert dict(rows("SELECT subject, status FROM documents")) == expected
