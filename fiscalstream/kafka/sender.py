"""Sending records in batches, and knowing that the broker holds them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Self

from aiokafka import errors, structs
from aiokafka.protocol.produce import ProduceRequest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.batches import Builder, compression_by_topic, record_count
from fiscalstream.kafka.connection import KAFKA_TROUBLE, Connections, client_options
from fiscalstream.settings import Compression, Settings

Headers = list[tuple[str, bytes]]
Outgoing = tuple[str, int, bytes, bytes, Headers]  # topic, partition, key, value, headers
TopicPartition = tuple[str, int]

NO_HEADERS: Headers = []
ALL_REPLICAS = -1
_ROUND_BYTES = 8 * 1024 * 1024
_RETRY_SECONDS = 0.1


class Sender:
    """A producer with acks=all. One `send` at a time keeps each partition's records in order.

    It sends its batches straight to their leaders: the queue and the tasks of aiokafka's producer cost more than a
    small batch itself. It is not idempotent, so a retry may write a batch twice, which every reader of ours absorbs.
    """

    def __init__(self, client: Any, deadline: float, compression: dict[str, Compression]) -> None:
        self.client, self._deadline, self._compression = client, deadline, compression
        self._seen: set[str] = set()  # topics that Kafka's metadata has ever listed
        self._missing: set[str] = set()  # topics that we asked about, and the last metadata did not list
        client.cluster.add_listener(self._on_metadata)

    @classmethod
    async def connect(cls, settings: Settings, deadline: float) -> Self:
        """`deadline` is the seconds for which one round of batches is retried."""
        client = Connections(request_timeout_ms=int(deadline * 1000), **client_options(settings))
        sender = cls(client, deadline, compression_by_topic(settings))
        try:
            async with asyncio.timeout(deadline):
                await client.bootstrap()
        except BaseException:
            await sender.aclose()
            raise
        return sender

    async def send(self, records: Iterable[Outgoing]) -> dict[TopicPartition, int]:
        """On return every in-sync replica holds every record; gives the offset after each partition's last.

        `records` is consumed as it is sent, so it may be larger than memory. If this raises, any of
        them may or may not have been written, or may still arrive. It raises NeedsOperatorError where
        a topic was deleted or Kafka refuses our clock, and otherwise one of KAFKA_TROUBLE.
        """
        ends: dict[TopicPartition, int] = {}
        batches: dict[TopicPartition, Builder] = {}
        size = 0
        for topic, partition, key, value, headers in records:
            while True:
                batch = batches.get((topic, partition))
                if batch is None:
                    batch = batches[topic, partition] = Builder(self._compression.get(topic, "none"))
                if size < _ROUND_BYTES and batch.append(key, value, headers):
                    break
                await self._round(batches, ends)
                batches, size = {}, 0
            size += len(value)
        if batches:
            await self._round(batches, ends)
        return ends

    async def _round(self, batches: dict[TopicPartition, Builder], ends: dict[TopicPartition, int]) -> None:
        unconfirmed = {tp: batch.build() for tp, batch in batches.items() if batch.count}
        try:
            async with asyncio.timeout(self._deadline):
                for topic in {topic for topic, _ in unconfirmed} - self.client._topics:
                    await self.client.add_topic(topic)
                while True:
                    for tp, first in (await self._produce(unconfirmed)).items():
                        ends[tp] = first + record_count(unconfirmed.pop(tp))
                    if not unconfirmed:
                        return
                    self.client.force_metadata_update()
                    await asyncio.sleep(_RETRY_SECONDS)
                    topics = {topic for topic, _ in unconfirmed}
                    if forbidden := topics & self.client.cluster.unauthorized_topics:
                        raise errors.TopicAuthorizationFailedError(min(forbidden))
                    self._raise_if_deleted(topics & self._seen)  # one never seen may be too new for this broker
        except KAFKA_TROUBLE:
            self._raise_if_deleted({topic for topic, _ in unconfirmed})
            raise

    async def _produce(self, batches: dict[TopicPartition, bytes]) -> dict[TopicPartition, int]:
        """Gives the first offset of each batch that was confirmed. The others may be sent again."""
        by_leader: defaultdict[int, defaultdict[str, list[tuple[int, bytes]]]] = defaultdict(lambda: defaultdict(list))
        for (topic, n), batch in batches.items():
            if (leader := self.client.cluster.leader_for_partition(structs.TopicPartition(topic, n))) not in (None, -1):
                by_leader[leader][topic].append((n, batch))
        asked = [self._ask(leader, list(topics.items())) for leader, topics in by_leader.items()]
        confirmed = {}
        for answer in [await asked[0]] if len(asked) == 1 else await asyncio.gather(*asked):
            for topic, results in answer:
                for n, error_code, first, *_ in results:
                    if error_code:
                        _raise_unless_retriable(errors.for_code(error_code), topic)
                    else:
                        confirmed[topic, n] = first
        return confirmed

    async def _ask(self, leader: int, topics: list[Any]) -> Any:
        request = ProduceRequest(None, ALL_REPLICAS, int(self._deadline * 1000), topics)
        try:
            return (await self.client.send(leader, request)).topics
        except errors.KafkaError as error:
            if not error.retriable:
                raise
            return []

    def _on_metadata(self, cluster: Any) -> None:
        listed = cluster.topics()
        self._seen |= listed
        asked = self.client._topics or self._seen  # none means all
        self._missing = asked - listed - cluster.unauthorized_topics

    def _raise_if_deleted(self, topics: set[str]) -> None:
        if deleted := sorted(topics & self._missing):
            raise NeedsOperatorError(
                f"the topic {deleted[0]} was deleted, so nothing can be written to it: "
                "restore or rebuild it (docs/going-live.md)"
            ) from None

    async def aclose(self) -> None:
        """Returns quickly, broker or not. What was never confirmed is dropped."""
        await self.client.close()


def _raise_unless_retriable(error: Any, topic: str) -> None:
    if error is errors.InvalidTimestampError:
        raise NeedsOperatorError(
            f"Kafka refuses our timestamps on {topic}, since this machine's clock and the broker's differ by more "
            "than the topic's message.timestamp limits allow: set the clock that is wrong"
        )
    if not error.retriable:
        raise error(topic)
