import asyncio
from contextlib import aclosing

import orjson
import pytest
from aiokafka import TopicPartition
from aiokafka.admin import NewPartitions, RecordsToDelete

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.installation import administering, prepare, replicas_to_be
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.kafka.sender import Sender
from fiscalstream.settings import Settings
from tests.kafka.tools import Administrator, deliveries, installed, settings_of
from tests.support.stack import Stack, eventually


@pytest.fixture(scope="module")
async def shared(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("installed"), kafka, PARTITIONS=2) as stack:
        await installed(stack.settings)
        yield stack


async def write(stack, topic, value):
    async with aclosing(await Sender.connect(stack.settings, 60)) as sender:
        await sender.send([(topic, 0, b"key", value, [])])


async def create(stack, name, partitions, **changes):
    await Administrator(stack).create((name, partitions, 1, stack.topics.config(name, 1) | changes))


async def test_new_topics_keep_everything_on_as_many_replicas_as_there_are_brokers(shared):
    existing = await Administrator(shared).existing()
    assert [existing[name][:2] for name in shared.topics] == [(2, 1)] * 5 + [(1, 1)]
    for topic in existing.values():
        kept = [topic.config[name] for name in ("cleanup.policy", "retention.ms", "retention.bytes")]
        assert kept == ["delete", "-1", "-1"]
    assert existing[shared.topics.deliveries].config["message.timestamp.type"] == "LogAppendTime"


@pytest.mark.parametrize(("wish", "brokers", "replicas"), [(None, 2, 2), (None, 3, 3), (None, 9, 3), (5, 1, 5)])
def test_there_are_three_replicas_unless_brokers_are_fewer_or_a_number_is_set(wish, brokers, replicas):
    assert replicas_to_be(Settings(replication_factor=wish), brokers) == replicas


async def test_the_first_call_waits_for_its_own_new_topics(stack):
    assert (await prepare(stack.settings)).partitions == 2


async def test_too_few_brokers_for_the_wanted_replicas_are_waited_for(stack):
    with pytest.raises(TryAgainError, match="needs 3 brokers"):
        await prepare(settings_of(stack.variables | {"REPLICATION_FACTOR": 3}))
    assert await Administrator(stack).existing() == {}


async def test_first_starts_at_once_agree_on_one_installation_whatever_their_settings(stack):
    found = await asyncio.gather(*(installed(settings_of(stack.variables | {"PARTITIONS": n})) for n in range(1, 7)))
    (installation,) = set(found)
    existing = await Administrator(stack).existing()
    assert {existing[name].partitions for name in stack.topics[:-1]} == {installation.partitions}
    first = orjson.loads((await stack.read(stack.topics.installation))[0].value)
    assert first == {"format": 1, "partitions": installation.partitions, "installation": installation.id}


async def test_neither_the_setting_nor_added_partitions_change_the_permanent_count(stack):
    before = await installed(stack.settings)
    async with administering(stack.settings) as admin:
        await admin.create_partitions({stack.topics.deliveries: NewPartitions(5)})
    await Administrator(stack).until(lambda existing: existing[stack.topics.deliveries].partitions == 5)
    assert await installed(settings_of(stack.variables | {"PARTITIONS": 7})) == before


@pytest.mark.parametrize(
    ("topic", "setting", "value", "fix"),
    [
        ("deliveries", "retention.ms", "604800000", "retention.ms=-1"),
        ("installation", "retention.ms", "604800000", "retention.ms=-1"),
        ("notices", "retention.bytes", "1000000000", "retention.bytes=-1"),
        ("deliveries", "cleanup.policy", "compact", "cleanup.policy=delete"),
        ("status", "cleanup.policy", "compact,delete", "cleanup.policy=delete"),
        ("rows", "cleanup.policy", "compact", "cleanup.policy=delete"),
        ("dead_letters", "cleanup.policy", "compact", "cleanup.policy=delete"),
        ("rows", "max.message.bytes", "100000", "max.message.bytes=1000000"),
        ("status", "unclean.leader.election.enable", "true", "unclean.leader.election.enable=false"),
    ],
)
async def test_a_topic_that_would_lose_data_is_refused_with_its_fix(shared, topic, setting, value, fix):
    name, administrator = getattr(shared.topics, topic), Administrator(shared)
    await administrator.configure(name, {setting: value})
    try:
        with pytest.raises(NeedsOperatorError, match=f"^{name} .*: set its {fix}"):
            await installed(shared.settings)
        if topic in ("deliveries", "installation"):
            with pytest.raises(NeedsOperatorError, match=f"^{name} "):
                await Publisher.connect(shared.settings)
        else:  # an ingress does not write there, and keeps the feed on
            await (await Publisher.connect(shared.settings)).aclose()
    finally:
        await administrator.configure(name, {setting: shared.topics.config(name, 1)[setting]})


async def test_a_topic_with_too_few_partitions_is_refused_before_anything_is_permanent(stack):
    await create(stack, stack.topics.deliveries, 3)
    await create(stack, stack.topics.status, 2)
    with pytest.raises(NeedsOperatorError, match=f"{stack.topics.status} has 2 partitions and needs 3: add"):
        await installed(stack.settings)
    assert await stack.read(stack.topics.installation) == []


async def test_both_services_refuse_such_a_topic_in_one_line(stack):
    await create(stack, stack.topics.deliveries, 2, **{"retention.ms": "86400000"})
    ingress, worker = stack.launch("ingress"), stack.launch("worker")
    line = f"{stack.topics.deliveries} has retention.ms=86400000, so its records expire: set its retention.ms=-1"
    await eventually(lambda: line in ingress.log and not worker.alive)
    assert (worker.stop(), worker.log.splitlines()[-1]) == (1, f"fiscalstream: {line}")


async def test_a_topic_that_has_gone_is_not_made_anew(stack):
    await installed(stack.settings)
    await Administrator(stack).delete(stack.topics.status)
    with pytest.raises(NeedsOperatorError, match=f"{stack.topics.status} is gone"):
        await installed(stack.settings)
    assert stack.topics.status not in await Administrator(stack).existing()


@pytest.mark.parametrize("left", ["deliveries", "rows"])
async def test_data_without_its_installation_is_not_taken_for_a_new_one(stack, left):
    name = getattr(stack.topics, left)
    await create(stack, name, 2)
    await write(stack, name, deliveries(1)[0].body)
    with pytest.raises(NeedsOperatorError, match=f"{name} holds records but {stack.topics.installation} is empty"):
        await installed(stack.settings)
    assert list(await Administrator(stack).existing()) == [name]


async def test_a_later_proposal_does_not_stand_in_for_a_lost_first_record(stack):
    await installed(stack.settings)
    await write(stack, stack.topics.installation, b'{"format": 1, "partitions": 1, "installation": "late"}')
    async with administering(stack.settings) as admin:
        await admin.delete_records({TopicPartition(stack.topics.installation, 0): RecordsToDelete(1)})
    with pytest.raises(NeedsOperatorError, match="lost its first record"):
        await installed(stack.settings)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        (b'{"format": 3}', "has format 3 and this release knows 2: upgrade"),
        (b"hello", "not written by Fiscalstream"),
        (b"[]", "not written by Fiscalstream"),
    ],
)
async def test_an_installation_of_an_unknown_format_is_left_alone(stack, record, words):
    await create(stack, stack.topics.installation, 1)
    await write(stack, stack.topics.installation, record)
    with pytest.raises(NeedsOperatorError, match=words):
        await installed(stack.settings)
    assert list(await Administrator(stack).existing()) == [stack.topics.installation]
