"""Replaying dead letters: sending them to the workers again."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from aiokafka import TopicPartition

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import Installation, administering, describe_existing, find
from fiscalstream.kafka.losses import Losses, find_losses, partitions_in_use
from fiscalstream.kafka.progress import wait_for_workers
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.kafka.topics import Topics
from fiscalstream.models import DeadLetter
from fiscalstream.settings import PREFIX, Settings

_READ_SECONDS = 20
_BATCH = 50
# The most records that one replay causes in a row: the replay, a hop to the key that it has under today's
# rules, an NF-e's claim, the answer to that claim, and the record that resolves the dead letter.
_LONGEST_CHAIN = 5
_ELSEWHERE = f"check that {PREFIX}KAFKA_BOOTSTRAP and {PREFIX}TOPIC_PREFIX are the workers' own"


async def body_of(settings: Settings, letter: DeadLetter) -> bytes:
    async with _reading(settings) as (reader, installation, losses):
        return (await _original(reader, installation, losses, letter))[0].body


async def replay(
    settings: Settings,
    letters: Sequence[DeadLetter],
    *,
    wait: float,
    on_sent: Callable[[int], None],
) -> None:
    """On return the workers have decided: a letter that the API still lists is still unreadable.

    Raises TryAgainError if they have not decided within `wait` seconds. They will still process the replay.
    """
    async with (
        _reading(settings) as (reader, installation, losses),
        aclosing(await Publisher.connect(settings)) as publisher,
    ):
        for first in range(0, len(letters), _BATCH):
            batch = []
            for letter in letters[first : first + _BATCH]:
                delivery, hop = await _original(reader, installation, losses, letter)
                batch.append(records.outgoing(installation, letter.key, delivery, hop or Hop(HopKind.FORWARD)))
            await publisher.send(batch)
            on_sent(len(batch))
        try:
            async with asyncio.timeout(wait):
                await wait_for_workers(settings, installation, rounds=_LONGEST_CHAIN)
        except TimeoutError:
            raise TryAgainError(
                f"the replay is in Kafka, but no worker has reached it in {wait:g} s: "
                "`fiscalstream dead-letters list` will show the outcome"
            ) from None


@asynccontextmanager
async def _reading(settings: Settings) -> AsyncIterator[tuple[Any, Installation, Losses]]:
    topics = Topics.under(settings.topic_prefix)
    async with administering(settings) as admin:  # it also turns Kafka's errors into FiscalstreamErrors
        existing = await describe_existing(admin, topics)
        installation = await find(settings, existing)
        if installation is None or topics.deliveries not in existing:
            raise NeedsOperatorError(f"{topics.deliveries} does not exist: {_ELSEWHERE}")
        async with reading(settings, auto_offset_reset="earliest", fetch_max_wait_ms=10) as reader:
            yield (
                reader,
                installation,
                await find_losses(reader, installation, partitions_in_use(installation, existing)),
            )


async def _original(
    reader: Any, installation: Installation, losses: Losses, letter: DeadLetter
) -> tuple[Delivery, Hop | None]:
    partition = TopicPartition(installation.topics.deliveries, letter.partition)
    offset = letter.offset - losses.offset_base
    if offset < losses.starts.get(partition, 0):
        raise NeedsOperatorError(
            f"dead letter {letter.id[:12]} is gone from {partition.topic}: "
            f"take its body from {installation.topics.dead_letters}, and send it again"
        )
    if reader.assignment() != {partition}:
        reader.assign([partition])
    reader.seek(partition, offset)
    for record in (await reader.getmany(timeout_ms=_READ_SECONDS * 1000, max_records=1)).get(partition, ()):
        delivery, hop = records.incoming(record.value or b"", record.headers, record.timestamp)
        if (delivery.app, delivery.body_hash()) == (letter.app, letter.id):
            return delivery, hop
    raise NeedsOperatorError(
        f"dead letter {letter.id[:12]} is not where {partition.topic} should hold it: {_ELSEWHERE}"
    )
