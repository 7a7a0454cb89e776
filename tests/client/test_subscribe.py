"""Subscriptions against real Kafka, on records that each test writes itself."""

import asyncio
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager, suppress

import orjson
import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import CommitFailedError
from aiokafka.protocol.metadata import MetadataRequest

import fiscalstream
from fiscalstream.client.progress import Progress
from fiscalstream.kafka.connection import client_options, reading
from fiscalstream.kafka.installation import prepare
from tests.support.processes import environment, free_port
from tests.support.stack import eventually

NOW = "2026-12-10T15:00:00Z"


def record(version, subject="a", type="fiscalstream.status.changed", **more):
    document = dict.fromkeys(fiscalstream.Document.model_fields) | {
        "subject": subject, "app": "shop", "kind": "nfe", "version": version, "updated_at": NOW, "status_since": NOW,
        "status": "authorized", "clearance": "release", "flags": [], "other_keys": [],
    }  # fmt: skip
    cause = {"event_id": "1", "event_type": "invoice.authorized", "origin": "webhook"}
    data = {"previous_status": None, "changed": [], "cause": cause, "document": document | more}
    head = {"specversion": "1.0", "id": f"{subject}@{version}", "source": "/", "subject": subject, "time": NOW}
    return orjson.dumps(head | {"type": type, "data": data})


async def write(stack, *values, partition=0):
    async def prepared():
        with suppress(fiscalstream.TryAgainError):
            return await prepare(stack.settings)

    await eventually(prepared)
    async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
        await asyncio.gather(*[await producer.send(stack.topics.status, value, b"k", partition) for value in values])


def subscription(stack, group="", **options):
    group = group if group is None else f"{stack.topics.status}-erp"
    return aclosing(fiscalstream.subscribe(group, settings=stack.settings, **options))


async def take(changes, count):
    async with asyncio.timeout(90):
        return [(await anext(changes)).document.version for _ in range(count)]


async def committed(stack, partition=0):
    async with reading(stack.settings, group_id=f"{stack.topics.status}-erp") as consumer:
        return await consumer.committed(TopicPartition(stack.topics.status, partition))


async def commits(stack, offset, partition=0):
    async def has_committed():
        return await committed(stack, partition) == offset

    await eventually(has_committed)


@asynccontextmanager
async def running(coroutine):
    task = asyncio.create_task(coroutine)
    try:
        yield task
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def test_the_change_in_hand_is_never_committed_and_comes_again(stack):
    await write(stack, record(1), record(2), record(3), record(4))
    async with subscription(stack) as changes:
        assert await take(changes, 2) == [1, 2]
        await commits(stack, 1)  # while the caller is still busy with the second
        assert await take(changes, 1) == [3]
    assert await committed(stack) == 2
    async with subscription(stack) as changes:
        assert await take(changes, 2) == [3, 4]


async def test_tombstones_and_unknown_types_are_skipped_and_new_fields_ignored(stack):
    skipped = None, record(9, type="fiscalstream.later"), b"not json", b"[]", b'{"type": {}}'
    later = record(2, type="fiscalstream.document.updated", status="a_later_status", a_later_field=1)
    await write(stack, record(1), *skipped, later)
    async with subscription(stack, None) as changes:
        assert await take(changes, 2) == [1, 2]


async def test_a_change_that_cannot_be_read_stops_the_subscriber_before_it(stack):
    await write(stack, record(1), record("two"), record(3))
    async with subscription(stack) as changes:
        with pytest.raises(fiscalstream.NeedsOperatorError, match="offset 1 of partition 0"):
            await take(changes, 2)
    assert await committed(stack) == 1


async def test_latest_skips_the_past_once_and_not_what_came_while_it_was_down(stack):
    await write(stack, record(1))
    async with subscription(stack, start="latest") as changes, running(take(changes, 1)):
        await commits(stack, 1)
    await write(stack, record(2))
    await write(stack, record(3, "b"), partition=1)
    async with subscription(stack, start="latest") as changes:
        assert sorted(await take(changes, 2)) == [2, 3]


async def test_it_waits_for_the_topic_without_naming_it(stack, caplog, monkeypatch):
    """Many brokers create a topic that is asked for by name. Ours does not, so the requests are watched."""
    named, build = set(), MetadataRequest.__init__

    def watched(request, topics=None, *more, **options):
        named.update(topics or ())
        build(request, topics, *more, **options)

    monkeypatch.setattr(MetadataRequest, "__init__", watched)
    async with subscription(stack, None, start="latest") as changes, running(take(changes, 1)) as taking:
        await eventually(lambda: f"{stack.topics.status} does not exist" in caplog.text)
        assert stack.topics.status not in named
        await write(stack, record(1))
        assert await taking == [1]
    assert stack.topics.status in named


async def test_it_waits_for_the_broker(stack, caplog):
    await write(stack, record(1))
    port, (host, real_port) = free_port(), stack.settings.kafka_bootstrap.split(":")

    async def pipe(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        from_broker, to_broker = await asyncio.open_connection(host, real_port)
        await asyncio.gather(pipe(reader, to_broker), pipe(from_broker, writer), return_exceptions=True)

    stack.variables["KAFKA_BOOTSTRAP"] = f"127.0.0.1:{port}"
    async with subscription(stack, None) as changes, running(take(changes, 1)) as taking:
        await eventually(lambda: f"Kafka at 127.0.0.1:{port} does not answer" in caplog.text)
        server = await asyncio.start_server(relay, "127.0.0.1", port)
        try:
            assert await taking == [1]
        finally:
            server.close()


async def test_a_rebalance_loses_nothing_that_was_fetched_or_in_hand(stack):
    for partition in range(4):
        await write(stack, *[record(n, str(partition)) for n in range(1, 6)], partition=partition)
    handled, everything = set(), {(str(partition), n) for partition in range(4) for n in range(1, 6)}

    async def handle(changes):
        async for change in changes:
            handled.add((change.document.subject, change.document.version))

    async with subscription(stack) as first, subscription(stack) as second:
        in_hand = (await anext(first)).document
        async with running(handle(second)):
            await eventually(lambda: len(handled) == 10)  # the second has its half, and the first is still busy
            await first.aclose()
            await eventually(lambda: handled == everything)
    assert (in_hand.subject, in_hand.version) in handled


async def test_a_caller_that_blocks_past_its_session_is_not_given_the_same_change_again(stack, monkeypatch):
    async def refused(*_):
        """As Kafka answers a former member while the group has others."""
        raise CommitFailedError

    monkeypatch.setattr(AIOKafkaConsumer, "commit", refused)
    joins, on_join = [], Progress.on_partitions_assigned
    monkeypatch.setattr(Progress, "on_partitions_assigned", lambda *given: joins.append(on_join(*given)))
    await write(stack, record(1))
    async with subscription(stack) as changes:
        assert await take(changes, 1) == [1]
        time.sleep(stack.settings.session_timeout + 1)  # noqa: ASYNC251
        async with running(take(changes, 1)) as taking:
            await eventually(lambda: len(joins) == 2)
            await write(stack, record(2))
            assert await taking == [2]


@pytest.mark.parametrize(("leave", "said"), [("raise SystemExit('ERP down')", "ERP down\n"), ("break", "")])
async def test_a_program_that_abandons_its_loop_still_commits_and_ends_quietly(stack, leave, said):
    await write(stack, record(1), record(2), record(3))
    program = f"""
import asyncio, fiscalstream
async def main():
    async for change in fiscalstream.subscribe("{stack.topics.status}-erp"):
        if change.document.version == 2:
            {leave}
asyncio.run(main())"""
    options = {"env": environment(**stack.variables), "capture_output": True, "text": True, "timeout": 90}
    assert (await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program], **options)).stderr == said
    assert await committed(stack) == 1


@pytest.mark.parametrize(("group", "start"), [("", "earliest"), ("fiscalstream", "earliest"), ("erp", "now")])
async def test_an_impossible_subscription_is_refused_before_kafka_is_asked(group, start):
    settings = fiscalstream.Settings(kafka_bootstrap=f"127.0.0.1:{free_port()}")
    with pytest.raises(fiscalstream.BadRequestError):
        await take(fiscalstream.subscribe(group, start=start, settings=settings), 1)


def test_the_package_loads_its_client_on_first_use_and_never_faust():
    program = """
import sys, fiscalstream
assert not {"aiohttp", "aiokafka", "pydantic"} & set(sys.modules)
from fiscalstream import *
assert "aiokafka" in sys.modules and not {"faust", "mode", "streams"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=90)
