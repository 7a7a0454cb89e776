"""Taking records from a subscriber's consumer, for as long as the topic is the one that it started on."""

import asyncio
import time
from typing import Any

from aiokafka import TopicPartition, errors

from fiscalstream.client.positions import Positions
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.metadata import describe_topic

_POLL_SECONDS = 0.2
_IDLE_CHECK_SECONDS = 2
_ANSWER_SECONDS = 5  # then another broker may be asked
# These are transient too, though aiokafka does not call them retriable.
_TRANSIENT = (
    errors.RebalanceInProgressError,
    errors.IllegalGenerationError,
    errors.UnknownMemberIdError,
    errors.KafkaTimeoutError,
)


class TopicDeletedError(Exception):
    """The topic was deleted or recreated. The consumer's offsets mean nothing there."""


class Poller:
    """aiokafka fetches by a topic's name, and would go on in a recreated topic at the old one's offsets.

    So no record is given out until the topic's id has been checked after the fetch that brought it.
    """

    def __init__(self, consumer: Any, positions: Positions, topic: str, topic_id: str) -> None:
        self._consumer, self._positions, self._topic, self._topic_id = consumer, positions, topic, topic_id
        self._checked_at = time.monotonic()
        self._checked_fetches: dict[TopicPartition, int | None] = {}  # when each was last fetched

    async def next_record(self) -> Any:
        """Waits while Kafka is away. Raises TopicDeletedError, or an error that trying again will not fix."""
        while True:
            try:
                if (record := await self._poll()) is not None:
                    return record
            except KAFKA_TROUBLE as error:
                if isinstance(error, errors.KafkaError) and not (error.retriable or isinstance(error, _TRANSIENT)):
                    raise
                await asyncio.sleep(_POLL_SECONDS)

    async def _poll(self) -> Any:
        if self._positions.needs_seek:
            await self._check_topic()
            await self._positions.seek_assigned()
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                record = await self._consumer.getone()
        except TimeoutError:
            if time.monotonic() - self._checked_at > _IDLE_CHECK_SECONDS:
                await self._check_topic()
            return None
        except errors.OffsetOutOfRangeError as error:
            await self._check_topic()
            for partition, offset in error.args[0].items():
                await self._positions.out_of_range(partition, offset)
            return None
        partition = TopicPartition(record.topic, record.partition)
        if self._checked_fetches.get(partition) != self._consumer.last_poll_timestamp(partition):
            try:
                await self._check_topic()
            except KAFKA_TROUBLE:
                if partition in self._consumer.assignment():
                    self._consumer.seek(partition, record.offset)  # to be fetched again
                raise
        return record

    async def _check_topic(self) -> None:
        fetches = {one: self._consumer.last_poll_timestamp(one) for one in self._consumer.assignment()}
        self._checked_at = time.monotonic()
        async with asyncio.timeout(_ANSWER_SECONDS):
            info = await describe_topic(self._consumer._client, self._topic)
        if info is None or info.id != self._topic_id:
            raise TopicDeletedError
        self._checked_fetches = fetches
