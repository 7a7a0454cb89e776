"""One simulated day, read as other systems read it: the client, the examples, the docs' snippets, and Java."""

import asyncio
import re
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import aclosing, closing, contextmanager
from pathlib import Path

import orjson
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition

import fiscalstream
from fiscalstream.kafka.connection import client_options, reading
from fiscalstream.simulator.live import happening_now
from fiscalstream_cli.local.java import KAFKA_VERSION, class_path, java
from tests.client import test_lookups
from tests.client.test_lookups import AWKWARD_IDS, DAY, play_a_day
from tests.support.processes import environment, start
from tests.support.stack import Stack, eventually

ROOT = Path(__file__).parents[2]
SNIPPETS = [
    pytest.param(code, id=f"{page}-{n}")
    for page in ("README.md", "docs/subscribing.md")
    for n, code in enumerate(re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M), 1)
]


@pytest.fixture(scope="module")
async def day(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("day"), kafka) as stack:
        await play_a_day(await stack.start())
        stack.status = await stack.read(stack.topics.status)
        yield stack


@contextmanager
def python(stack, *arguments, **settings):
    """Killed with SIGKILL on leaving, if it is still running."""
    with (stack.root / "said").open("w") as said:
        env = environment(**stack.variables | settings)
        process = start([sys.executable, "-u", *arguments], env, stack.root, said, said)
    process.said = (stack.root / "said").read_text
    try:
        yield process
    finally:
        process.kill()
        process.wait()


async def test_look_ups_are_as_in_process(day):
    async with fiscalstream.Client(day.settings) as client:
        await test_lookups.test_a_list_holds_every_document_as_published_across_pages(day, client)
        await test_lookups.test_the_other_look_ups_are_typed_too(client)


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
            partitions = {TopicPartition(one.topic, one.partition) for one in records}
            return sum([await consumer.committed(one) or 0 for one in partitions]) == len(records)

    with python(day, *mirror):
        await eventually(has_read_everything)
    assert Counter(rows("SELECT subject, version FROM journal")) == once
    expected = {subject: document["status"] for subject, document in (await day.documents()).items()}
    assert dict(rows("SELECT subject, status FROM documents")) == expected
