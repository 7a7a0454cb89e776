"""Waiting until the workers have processed the deliveries topic."""

from collections.abc import Collection, Mapping
from functools import partial
from itertools import count
from typing import Any

from aiokafka import TopicPartition

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import Installation
from fiscalstream.retries import poll
from fiscalstream.settings import Settings


async def has_caught_up(
    consumer: Any, partitions: Collection[TopicPartition], ends: Mapping[TopicPartition, int] | None = None
) -> bool:
    """Whether the consumer's group has committed up to `ends`, which by default are the current end offsets."""
    committed = {partition: await consumer.committed(partition) or 0 for partition in partitions}
    # Read the ends last. A worker writes a record's hops before it commits that record, so they are counted.
    ends = ends or await consumer.end_offsets(partitions)
    return all(committed[partition] >= ends[partition] for partition in partitions)


async def wait_for_workers(settings: Settings, installation: Installation, *, rounds: int | None = None) -> None:
    """Returns once every delivery, and every hop that it caused, is committed. It has no timeout of its own.

    Under steady traffic that may never happen. With `rounds`, it waits at most that many times for the records
    that are there, which covers a chain of that many records, each caused by the one before.
    """
    partitions = [TopicPartition(installation.topics.deliveries, n) for n in range(installation.partitions)]
    async with reading(settings, group_id=settings.topic_prefix) as consumer:  # it never joins the workers' group
        for _ in count() if rounds is None else range(rounds):
            if await has_caught_up(consumer, partitions):
                return
            await poll(partial(has_caught_up, consumer, partitions, await consumer.end_offsets(partitions)), every=0.2)
