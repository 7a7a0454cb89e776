"""Subscriptions against real Kafka, on records that each test writes itself."""

import asyncio
import subprocess
import sys
import time
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

import orjson
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import UnknownMemberIdError
from aiokafka.protocol.commit import OffsetCommitRequest
from aiokafka.protocol.metadata import MetadataRequest, MetadataRequest_v4

import fiscalstream
from fiscalstream.client.group_offsets import GroupOffsets
from fiscalstream.client.positions import Positions
from fiscalstream.kafka import metadata
from fiscalstream.kafka.connection import client_options, reading
from fiscalstream.kafka.installation import administering, prepare
from fiscalstream.lifecycle.fields import BLANK
from tests.kafka.tools import Administrator
from tests.support.processes import environment, free_port, run
from tests.support.stack import eventually

NOW = "2026-12-10T15:00:00Z"


def record(version, subject="a", type="fiscalstream.status.changed", **more):
    document = BLANK | {
        "subject": subject, "app": "shop", "kind": "nfe", "version": version, "updated_at": NOW, "status_since": NOW,
        "status": "authorized", "clearance": "release", "flags": [], "other_keys": [],
    }  # fmt: skip
    cause = {"event_id": "1", "event_type": "invoice.authorized", "origin": "webhook"}
    data = {"previous_status": None, "changed": [], "cause": cause, "document": document | more}
    head = {"specversion": "1.0", "id": f"{subject}@{version}", "source": "/", "subject": subject, "time": NOW}
    return orjson.dumps(head | {"type": type, "data": data})


def notice(event_id):
    data = dict.fromkeys(fiscalstream.Notice.model_fields) | {
        "app": "shop", "event_id": event_id, "event_type": "email.sent", "received_at": NOW, "payload": {},
    }  # fmt: skip
    head = {"specversion": "1.0", "id": f"shop/{event_id}", "source": "/", "subject": event_id, "time": NOW}
    return orjson.dumps(head | {"type": "fiscalstream.notice", "data": data})


async def write(stack, *values, partition=0, topic=None):
    async def prepared():
        with suppress(fiscalstream.TryAgainError):
            return await prepare(stack.settings)

    await eventually(prepared)
    topic = topic or stack.topics.status
    async with AIOKafkaProducer(**client_options(stack.settings)) as producer:
        await asyncio.gather(*[await producer.send(topic, value, b"k", partition) for value in values])


def subscription(stack, group="", **options):
    group = group if group is None else f"{stack.topics.status}-erp"
    return aclosing(fiscalstream.subscribe(group, settings=stack.settings, **options))


async def take(changes, count):
    async with asyncio.timeout(90):
        return [(await anext(changes)).document.version for _ in range(count)]


async def committed(stack, partition=0, topic=None):
    async with reading(stack.settings, group_id=f"{stack.topics.status}-erp") as consumer:
        return await consumer.committed(TopicPartition(topic or stack.topics.status, partition))


async def commits(stack, offset, partition=0, topic=None):
    async def has_committed():
        return await committed(stack, partition, topic) == offset

    await eventually(has_committed)


async def recreate(stack, *names):
    administrator = Administrator(stack)
    if existing := [name for name in names if name in await administrator.existing()]:
        await administrator.delete(*existing)
    await administrator.create(*[(name, 4, 1, stack.topics.config(name, 1)) for name in names])


async def expire(stack, before):
    async with administering(stack.settings) as admin:
        await admin.delete_records({TopicPartition(stack.topics.status, 0): RecordsToDelete(before)})


async def commit_from_outside(stack, commits):
    """As an administrator's tool does it. `commits` has (partition, offset, metadata) by topic."""
    group = f"{stack.topics.status}-erp"
    async with reading(stack.settings, group_id=group) as consumer:
        await consumer._coordinator.ensure_coordinator_known()
        answer = await consumer._coordinator._send_req(OffsetCommitRequest(group, -1, "", -1, list(commits.items())))
    assert not any(code for _, partitions in answer.topics for _, code in partitions), answer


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


async def test_a_new_group_that_skips_the_past_says_so(stack, caplog):
    await write(stack, record(1))
    async with subscription(stack, start="latest") as changes, running(take(changes, 1)):
        await commits(stack, 1)
    assert f"is new to {stack.topics.status}, and skips what is there already" in caplog.text


async def test_kafka_is_told_to_keep_a_groups_offsets_and_its_marker(stack):
    """The broker's shortest retention is a minute, so this reads the expiry that it has stored."""
    await write(stack, record(1))
    log = TopicPartition("__consumer_offsets", 0)
    await commit_from_outside(stack, {stack.topics.status: [(0, 0, "")]})  # as the first release did: for 7 days
    async with reading(stack.settings) as reader:
        reader.assign([log])
        reader.seek(log, (await reader.end_offsets([log]))[log])
        async with subscription(stack) as changes:
            await take(changes, 1)
        expiries = {}
        async with asyncio.timeout(60):
            while len(expiries) < 3:  # two partitions, and the marker
                stored = await reader.getone()
                if stored.key[:2] in (b"\0\0", b"\0\1") and f"{stack.topics.status}-erp".encode() in stored.key:
                    assert stored.value[:2] == b"\0\1"  # the version that ends with an expiry of its own
                    expiries[stored.key] = int.from_bytes(stored.value[-8:]) / 1000
    assert min(expiries.values()) > time.time() + 50 * 365 * 86400


async def test_latest_reads_topics_that_were_rebuilt_while_it_was_down_from_their_start(stack, caplog):
    await write(stack, record(1))
    async with subscription(stack, start="latest") as changes, running(take(changes, 1)):
        await commits(stack, 1)
        await write(stack, notice("1"), topic=stack.topics.notices)
    await recreate(stack, stack.topics.status, stack.topics.notices)
    await write(stack, record(1), record(2))
    async with subscription(stack, start="latest") as changes:
        assert await take(changes, 2) == [1, 2]
    assert "reads it from the start" in caplog.text


async def test_stored_commits_are_understood_and_those_of_a_deleted_topic_skip_nothing(stack):
    await write(stack, record(1), record(2))
    sample = (Path(__file__).parents[1] / "stored/subscriber-commits.json").read_text()
    commits = orjson.loads(sample.replace("<prefix>", stack.settings.topic_prefix))
    for topic, entries in commits.items():  # the marker alone, and then an offset in a topic with another id too
        await commit_from_outside(stack, {topic: entries})
        async with subscription(stack, start="latest") as changes:
            assert await take(changes, 1) == [1]


@pytest.mark.parametrize("group", ["", None], ids=["in a group", "with none"])
async def test_a_busy_subscriber_notices_a_rebuild_that_has_passed_its_offset(stack, group):
    await write(stack, record(1), record(2))
    async with subscription(stack, group) as changes:
        assert await take(changes, 2) == [1, 2]
        await recreate(stack, stack.topics.status)
        await write(stack, *[record(n) for n in range(11, 16)])
        assert await take(changes, 5) == [11, 12, 13, 14, 15]


@pytest.mark.parametrize("has_ids", [True, False], ids=["with topic ids", "without"])
async def test_running_subscribers_wait_for_a_deleted_topic_and_go_on(stack, caplog, monkeypatch, has_ids):
    if not has_ids:
        monkeypatch.setattr(metadata._Metadata, "_CLASSES", (MetadataRequest_v4,))
    await write(stack, record(1))
    await write(stack, notice("1"), topic=stack.topics.notices)
    notices = fiscalstream.subscribe_notices(f"{stack.topics.status}-erp", settings=stack.settings)
    async with aclosing(notices), subscription(stack, start="latest") as changes:
        await anext(notices)  # so this member leads the group, and assigns the other's partitions
        async with running(take(changes, 2)) as taking:
            await commits(stack, 1)
            await Administrator(stack).delete(stack.topics.status)
            await eventually(lambda: f"{stack.topics.status} does not exist" in caplog.text)
            await recreate(stack, stack.topics.status)
            await write(stack, record(1), record(2))
            assert await taking == [1, 2]


async def test_changes_and_notices_under_one_name_each_have_their_own_start(stack):
    topic, name = stack.topics.notices, f"{stack.topics.status}-erp"
    await write(stack, record(1))
    await write(stack, notice("old"), topic=topic)
    async with subscription(stack) as changes:
        assert await take(changes, 1) == [1]
        notices = fiscalstream.subscribe_notices(name, start="latest", settings=stack.settings)
        async with aclosing(notices), running(take_notice(notices)) as taking:
            await commits(stack, 1, topic=topic)
            await write(stack, notice("new"), topic=topic)
            await write(stack, record(2))
            assert await taking == "new"
            assert await take(changes, 1) == [2]
    await recreate(stack, stack.topics.status, topic)
    await write(stack, record(1))
    await write(stack, notice("again"), topic=topic)
    notices = fiscalstream.subscribe_notices(name, start="latest", settings=stack.settings)
    async with aclosing(notices), subscription(stack, start="latest") as changes:
        assert await asyncio.gather(take_notice(notices), take(changes, 1)) == ["again", [1]]


async def take_notice(notices):
    return (await asyncio.wait_for(anext(notices), 90)).event_id


async def test_records_that_expired_unread_stop_the_subscriber_until_its_offsets_are_reset(stack):
    await write(stack, *[record(n) for n in range(1, 6)])
    async with subscription(stack) as changes:
        assert await take(changes, 2) == [1, 2]
    await expire(stack, before=3)
    for _ in range(2):
        async with subscription(stack) as changes:
            with pytest.raises(fiscalstream.NeedsOperatorError, match=r"offsets 1 to 2 of partition 0.*--to-earliest"):
                await take(changes, 1)
    await commit_from_outside(stack, {stack.topics.status: [(0, 3, "")]})
    async with subscription(stack) as changes:
        assert await take(changes, 2) == [4, 5]


async def test_records_that_expired_after_they_were_read_stop_nobody_and_a_newcomer_is_told(stack, caplog):
    await write(stack, record(1), record(2), record(3))
    async with subscription(stack) as changes:
        await take(changes, 3)
    await expire(stack, before=2)
    async with subscription(stack) as changes:
        assert await take(changes, 1) == [3]
    assert "expired" not in caplog.text
    async with subscription(stack, None) as changes:
        assert await take(changes, 1) == [3]
    assert "without 2 records that have expired" in caplog.text


async def test_an_offset_past_the_end_starts_the_partition_again(stack, caplog):
    await write(stack, record(1))
    await commit_from_outside(stack, {stack.topics.status: [(0, 50, "")]})
    async with subscription(stack, start="latest") as changes:
        assert await take(changes, 1) == [1]
    assert "Offset 50 is past the end" in caplog.text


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
    stack.variables["PARTITIONS"] = 4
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
        raise UnknownMemberIdError

    joins, on_join = [], Positions.on_partitions_assigned
    monkeypatch.setattr(Positions, "on_partitions_assigned", lambda *given: joins.append(on_join(*given)))
    await write(stack, record(1))
    async with subscription(stack) as changes:
        assert await take(changes, 1) == [1]
        monkeypatch.setattr(GroupOffsets, "commit", refused)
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
    ran = await asyncio.to_thread(run, [sys.executable, "-c", program], environment(**stack.variables), stack.root)
    assert ran.stderr == said
    assert await committed(stack) == 1


@pytest.mark.parametrize(("group", "start"), [("", "earliest"), ("fiscalstream", "earliest"), ("erp", "now")])
async def test_an_impossible_subscription_is_refused_before_kafka_is_asked(group, start):
    settings = fiscalstream.Settings(kafka_bootstrap=f"127.0.0.1:{free_port()}")
    with pytest.raises(fiscalstream.BadRequestError):
        await take(fiscalstream.subscribe(group, start=start, settings=settings), 1)


def test_importing_the_client_changes_nothing_in_aiokafka():
    program = """
import sys, aiokafka, aiokafka.admin
def contents():
    owners = [module for name, module in sys.modules.items() if name.startswith("aiokafka")]
    owners += [one for module in owners for one in vars(module).values() if isinstance(one, type)]
    return {(owner, name): value for owner in owners for name, value in vars(owner).items() if callable(value)}
before = contents()
from fiscalstream import *
after = contents()
assert not [name for name in before if after[name] is not before[name]]"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=90)


def test_the_package_loads_its_client_on_first_use_and_never_faust():
    program = """
import sys, fiscalstream
assert not {"aiohttp", "aiokafka", "pydantic"} & set(sys.modules)
from fiscalstream import *
assert "aiokafka" in sys.modules and not {"faust", "mode", "streams"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=90)
