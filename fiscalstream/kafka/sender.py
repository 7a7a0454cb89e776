"""Sending records in batches, and knowing that the broker holds them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from aiokafka import errors

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.batches import compression_by_topic, new_batch
from fiscalstream.kafka.connection import KAFKA_TROUBLE, Producer, client_options
from fiscalstream.settings import Compression, Settings

Headers = list[tuple[str, bytes]]
Outgoing = tuple[str, int, bytes, bytes, Headers]  # topic, partition, key, value, headers
TopicPartition = tuple[str, int]

NO_HEADERS: Headers = []
_ROUND_BYTES = 8 * 1024 * 1024
_CHECK_SECONDS = 0.5  # how often a write that waits looks whether its topic was deleted


class Sender:
    """A producer with acks=all. One `send` at a time keeps each partition's records in order.

    Idempotence is off: with it aiokafka never gives up while the broker is down, and can stay dead
    afterwards. So a retry may write a batch twice, which every reader of ours absorbs.
    """

    def __init__(self, producer: Any, deadline: float, compression: dict[str, Compression]) -> None:
        self._producer = producer
        self._deadline = deadline
        self._compression = compression
        self._seen: set[str] = set()  # topics that Kafka's metadata has ever listed
        self._missing: set[str] = set()  # topics that we asked about, and the last metadata did not list
        producer.client.cluster.add_listener(self._on_metadata)

    @property
    def client(self) -> Any:
        return self._producer.client

    @classmethod
    async def connect(cls, settings: Settings, deadline: float) -> Self:
        """`deadline` is the seconds for which one round of batches is retried."""
        producer = Producer(acks="all", request_timeout_ms=int(deadline * 1000), **client_options(settings))
        sender = cls(producer, deadline, compression_by_topic(settings))
        try:
            async with asyncio.timeout(deadline):
                await producer.start()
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
        batches: dict[TopicPartition, Any] = {}
        size = 0
        for topic, partition, key, value, headers in records:
            while True:
                batch = batches.get((topic, partition))
                if batch is None:
                    batch = batches[topic, partition] = new_batch(self._compression.get(topic, "none"))
                # An empty batch takes a record of any size.
                if size < _ROUND_BYTES and batch.append(timestamp=None, key=key, value=value, headers=headers):
                    break
                ends |= await self._round(batches)
                batches, size = {}, 0
            size += len(value)
        return ends | await self._round(batches) if batches else ends

    async def _round(self, batches: dict[TopicPartition, Any]) -> dict[TopicPartition, int]:
        filled = {partition: batch for partition, batch in batches.items() if batch.record_count()}
        topics = {topic for topic, _ in filled}
        try:
            async with asyncio.timeout(self._deadline):
                sent = [await self._enqueue(batch, *partition) for partition, batch in filled.items()]
                await self._confirmations(sent, topics)
            return {
                (topic, n): _first_offset(confirmation, topic) + batch.record_count()
                for ((topic, n), batch), confirmation in zip(filled.items(), sent, strict=True)
            }
        except KAFKA_TROUBLE:
            self._raise_if_deleted(topics)
            raise

    async def _enqueue(self, batch: Any, topic: str, partition: int) -> asyncio.Future[Any]:
        if topic in self._missing and topic in self._seen:  # aiokafka would wait for it until the deadline
            await self._producer.client.force_metadata_update()
            self._raise_if_deleted({topic})
        confirmation: asyncio.Future[Any] = await self._producer.send_batch(batch, topic, partition=partition)
        return confirmation

    async def _confirmations(self, sent: list[asyncio.Future[Any]], topics: set[str]) -> None:
        """Waits until each batch is confirmed or has failed. aiokafka would retry a deleted topic all the while."""
        everything = asyncio.gather(*sent, return_exceptions=True)
        while (await asyncio.wait((everything,), timeout=_CHECK_SECONDS))[1]:
            self._raise_if_deleted(topics & self._seen)  # one never seen may be too new for this broker to know

    def _on_metadata(self, cluster: Any) -> None:
        listed = cluster.topics()
        self._seen |= listed
        asked = self._producer.client._topics or self._seen  # none means all
        self._missing = asked - listed - cluster.unauthorized_topics

    def _raise_if_deleted(self, topics: set[str]) -> None:
        if deleted := sorted(topics & self._missing):
            raise NeedsOperatorError(
                f"the topic {deleted[0]} was deleted, so nothing can be written to it: "
                "restore or rebuild it (docs/going-live.md)"
            ) from None

    async def aclose(self) -> None:
        """Returns quickly, broker or not. What was never confirmed is dropped."""
        # `stop` would wait for unconfirmed batches, and with its wait cut short it leaves the sockets open.
        self._producer._message_accumulator.fail_all(TimeoutError())
        await self._producer.client.close()
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self._producer.stop()


def _first_offset(confirmation: asyncio.Future[Any], topic: str) -> int:
    try:
        return int(confirmation.result().offset)
    except errors.InvalidTimestampError:
        raise NeedsOperatorError(
            f"Kafka refuses our timestamps on {topic}, since this machine's clock and the broker's differ by more "
            "than the topic's message.timestamp limits allow: set the clock that is wrong"
        ) from None
