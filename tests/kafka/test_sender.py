"""What the sender writes, and what it says when Kafka refuses."""

import asyncio
import os
from contextlib import aclosing
from types import SimpleNamespace

import pytest
from aiokafka import errors
from aiokafka.protocol.fetch import FetchRequest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.batches import Builder
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.sender import Sender
from tests.kafka.tools import Administrator, installed

PUBLIC = ("deliveries", "status", "notices", "dead_letters")
VALUES = [b'{"status": "authorized", "n": %d}' % n * 20 for n in range(50)]
HEADERS = [("content-type", b"application/json")]


async def send(stack, topics, values=VALUES):
    await installed(stack.settings)
    async with aclosing(await Sender.connect(stack.settings, 60)) as sender:
        return await sender.send((topic, 0, b"key", value, HEADERS) for topic in topics for value in values)


async def stored_codec(stack, topic):
    async with reading(stack.settings) as consumer:
        client = consumer._client
        answer = await client.send(client.get_random_node(), FetchRequest(0, 1, 2**20, 0, [(topic, [(0, 0, 2**20)])]))
    return {0: "none", 1: "gzip", 4: "zstd"}[answer.topics[0][1][0][-1][22] & 7]


def read_with_kafka_python(stack, topics, count):
    """It checks each batch's CRC."""
    from kafka import KafkaConsumer, TopicPartition  # here, or every test worker would pay for its slow import

    consumer = KafkaConsumer(bootstrap_servers=stack.settings.kafka_bootstrap, auto_offset_reset="earliest")
    try:
        consumer.assign([TopicPartition(topic, 0) for topic in topics])
        read = [next(consumer) for _ in range(count)]
    finally:
        consumer.close()
    return {topic: [(one.value, one.headers) for one in read if one.topic == topic] for topic in topics}


@pytest.fixture
def without_zstd(monkeypatch):
    """kafka-python as it is installed by itself. Here it would find the zstd that Fiscalstream needs."""
    monkeypatch.setattr("kafka.codec.has_zstd", lambda: False)


@pytest.mark.parametrize(("setting", "codec"), [(None, "gzip"), ("NONE", "none"), ("zstd", "zstd")])
async def test_the_setting_decides_how_public_topics_are_compressed_and_not_the_changelog(stack, setting, codec):
    stack.variables["COMPRESSION"] = setting
    public = [getattr(stack.topics, name) for name in PUBLIC]
    await send(stack, [*public, stack.topics.rows])
    assert [await stored_codec(stack, topic) for topic in public] == [codec] * 4
    assert await stored_codec(stack, stack.topics.rows) == "zstd"


@pytest.mark.usefixtures("without_zstd")
async def test_a_client_without_zstd_reads_every_public_topic(stack):
    public, values = [getattr(stack.topics, name) for name in PUBLIC], [*VALUES, os.urandom(900_000), *VALUES]
    await send(stack, public, values)
    read = await asyncio.to_thread(read_with_kafka_python, stack, public, 4 * len(values))
    assert read == {topic: [(value, HEADERS) for value in values] for topic in public}


@pytest.mark.usefixtures("without_zstd")
async def test_that_client_does_fail_on_zstd(stack):
    from kafka.errors import UnsupportedCodecError

    stack.variables["COMPRESSION"] = "zstd"
    await send(stack, [stack.topics.status])
    with pytest.raises(UnsupportedCodecError):
        await asyncio.to_thread(read_with_kafka_python, stack, [stack.topics.status], 1)


async def test_a_batch_is_sent_again_after_a_lost_connection_and_a_refusal_that_passes(stack, monkeypatch):
    await installed(stack.settings)
    async with aclosing(await Sender.connect(stack.settings, 60)) as sender:
        ask, sent = sender.client.send, []

        async def failing_twice(leader, request):
            sent.append(request._topics)
            if len(sent) == 1:
                raise errors.KafkaConnectionError
            refusal = [(stack.topics.status, [(0, errors.NotLeaderForPartitionError.errno, -1)])]
            return SimpleNamespace(topics=refusal) if len(sent) == 2 else await ask(leader, request)

        monkeypatch.setattr(sender.client, "send", failing_twice)
        ends = await sender.send((stack.topics.status, 0, b"key", value, HEADERS) for value in VALUES)
    assert ends == {(stack.topics.status, 0): len(VALUES)}
    assert sent[0] == sent[1] == sent[2]
    assert [record.value for record in await stack.read(stack.topics.status)] == VALUES


async def test_a_write_to_a_deleted_topic_names_it_without_waiting_for_the_deadline(stack):
    await installed(stack.settings)
    both = [(topic, 0, b"key", b"value", []) for topic in (stack.topics.notices, stack.topics.status)]
    async with aclosing(await Sender.connect(stack.settings, 3600)) as sender:
        await sender.send(both)
        await Administrator(stack).delete(stack.topics.status)
        for _ in range(2):
            with pytest.raises(NeedsOperatorError, match=f"{stack.topics.status} was deleted"):
                await asyncio.wait_for(sender.send(both), 60)


async def test_a_topic_deleted_before_the_first_write_is_named_too(stack):
    await installed(stack.settings)
    await Administrator(stack).delete(stack.topics.status)
    async with aclosing(await Sender.connect(stack.settings, 2)) as sender:
        with pytest.raises(NeedsOperatorError, match=f"{stack.topics.status} was deleted"):
            await sender.send([(stack.topics.status, 0, b"key", b"value", [])])


async def test_a_clock_that_kafka_refuses_is_named(stack, monkeypatch):
    await installed(stack.settings)
    append, in_2100 = Builder.append, 4_102_444_800_000
    monkeypatch.setattr(Builder, "append", lambda batch, *record: append(batch, *record, timestamp=in_2100))
    with pytest.raises(NeedsOperatorError, match=f"timestamps on {stack.topics.status}.*clock"):
        await send(stack, [stack.topics.deliveries, stack.topics.status])
