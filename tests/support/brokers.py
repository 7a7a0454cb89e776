"""What an administrator, or a stranger, can do to an installation's topics."""

from contextlib import aclosing

from aiokafka.admin import NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import administering
from fiscalstream.kafka.publisher import Publisher
from tests.support.stack import eventually


async def publisher_of(stack):
    """Sets the topics up if they are new."""

    async def connected():
        try:
            return await Publisher.connect(stack.settings)
        except TryAgainError as error:
            raise AssertionError(error) from None

    return aclosing(await eventually(connected))


async def publish(stack, *deliveries):
    async with await publisher_of(stack) as publisher:
        await publisher.publish(deliveries)


async def write(stack, *outgoing):
    async with await publisher_of(stack) as publisher:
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


async def recreate(stack, topic):
    async def is_created():
        new = NewTopic(topic, stack.settings.partitions, 1, None, stack.topics.config(topic, 1))
        return not (await admin.create_topics([new])).topic_errors[0][1]

    async with administering(stack.settings) as admin:
        await admin.delete_topics([topic])
        await eventually(is_created)
