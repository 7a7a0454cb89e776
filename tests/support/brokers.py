"""Waiting for a broker, and what an administrator or a stranger can do to an installation's topics."""

import asyncio
from pathlib import Path

from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import NewPartitions, NewTopic, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import client_options
from fiscalstream.kafka.installation import administering
from fiscalstream.settings import Settings
from fiscalstream.tffiscal.routing import key_for
from tests.support.stack import eventually


async def wait_for(bootstrap, log_file=None):
    """Returns once the broker serves. `log_file` is that of its `fiscalstream kafka`, which names a failure."""

    async def serves():
        log = await asyncio.to_thread(Path(log_file).read_text) if log_file else ""
        if "fiscalstream: " in log or "Traceback" in log:
            raise RuntimeError(log)
        try:
            async with administering(Settings.model_construct(kafka_bootstrap=bootstrap)):
                return True
        except TryAgainError:
            return False

    await eventually(serves, timeout=400)


async def write(stack, *outgoing):
    async with await stack.publisher() as publisher:
        await publisher.send(outgoing)


async def configure(stack, topic, **changes):
    """Sets the topic's usual configuration, with changes named like max_message_bytes."""
    config = stack.topics.config(topic, 1) | {name.replace("_", "."): str(value) for name, value in changes.items()}
    resource = ConfigResource(ConfigResourceType.TOPIC, topic, config)

    async def has_taken_effect():
        (answer,) = await admin.describe_configs([resource])
        return {entry[0]: entry[1] for entry in answer.resources[0][4]} == config

    async with administering(stack.settings) as admin:
        await admin.alter_configs([resource])
        await eventually(has_taken_effect)


async def add_partitions(stack, topic, total):
    async def has_them():
        return len((await admin.describe_topics([topic]))[0]["partitions"]) == total

    async with administering(stack.settings) as admin:
        await admin.create_partitions({topic: NewPartitions(total)})
        await eventually(has_them)


async def transact(stack, *deliveries, commit):
    """Writes to partition 0 in one transaction, which ends with a marker."""
    prefix = stack.variables["TOPIC_PREFIX"]
    async with AIOKafkaProducer(transactional_id=prefix, **client_options(stack.settings)) as producer:
        await producer.begin_transaction()
        for one in deliveries:
            key, headers = key_for(one).encode(), records.headers_of(one)
            await producer.send_and_wait(stack.topics.deliveries, one.body, key, 0, headers=headers)
        await (producer.commit_transaction() if commit else producer.abort_transaction())


async def expire(stack, topic, before=-1):
    """Deletes the start of partition 0, as a retention would. By default, all of it."""
    async with administering(stack.settings) as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(before)})


async def recreate(stack, topic):
    async def is_created():
        new = NewTopic(topic, stack.settings.partitions, 1, None, stack.topics.config(topic, 1))
        return not (await admin.create_topics([new])).topic_errors[0][1]

    async def has_leaders():
        """The controller answers a request to create a topic before the brokers have heard of it."""
        (found,) = await admin.describe_topics([topic])
        return found["partitions"] and all(one["leader"] >= 0 for one in found["partitions"])

    async def is_gone():
        return topic not in await admin.list_topics()

    async with administering(stack.settings) as admin:
        await admin.delete_topics([topic])
        for condition in (is_gone, is_created, has_leaders):
            await eventually(condition)
