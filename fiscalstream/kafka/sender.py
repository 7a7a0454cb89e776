"""Sending records in batches, and knowing that the broker holds them."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

from aiokafka import AIOKafkaProducer
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch

from fiscalstream.kafka.connection import client_options
from fiscalstream.settings import Settings

Headers = list[tuple[str, bytes]]
Outgoing = tuple[str, int, bytes, bytes, Headers]  # topic, partition, key, value, headers
Place = tuple[str, int]  # topic, partition

NO_HEADERS: Headers = []
_BATCH_BYTES = 256 * 1024
_ROUND_BYTES = 8 * 1024 * 1024


class Sender:
    """A producer with acks=all. One `send` at a time keeps each partition's records in order.

    Idempotence is off: with it aiokafka never gives up while the broker is down, and can stay dead
    afterwards. So a retry may write a batch twice, which every reader of ours absorbs.
    """

    def __init__(self, producer: Any, deadline: float) -> None:
        self._producer = producer
        self._deadline = deadline

    @classmethod
    async def connect(cls, settings: Settings, deadline: float) -> Self:
        """`deadline` is the seconds for which one round of batches is retried."""
        producer = AIOKafkaProducer(acks="all", request_timeout_ms=int(deadline * 1000), **client_options(settings))
        sender = cls(producer, deadline)
        try:
            async with asyncio.timeout(deadline):
                await producer.start()
        except BaseException:
            await sender.aclose()
            raise
        return sender

    async def send(self, records: Iterable[Outgoing]) -> dict[Place, int]:
        """On return every in-sync replica holds every record; gives the offset after each partition's last.

        `records` is consumed as it is sent, so it may be larger than memory. If this raises, any of
        them may or may not have been written, or may still arrive.
        """
        ends: dict[Place, int] = {}
        batches: dict[Place, Any] = {}
        size = 0
        for topic, partition, key, value, headers in records:
            place = topic, partition
            while True:
                batch = batches.get(place)
                if batch is None:
                    batch = batches[place] = BatchBuilder(_BATCH_BYTES, DefaultRecordBatch.CODEC_ZSTD)
                # An empty batch takes a record of any size.
                if size < _ROUND_BYTES and batch.append(timestamp=None, key=key, value=value, headers=headers):
                    break
                ends |= await self._round(batches)
                batches, size = {}, 0
            size += len(value)
        return ends | await self._round(batches) if batches else ends

    async def _round(self, batches: dict[Place, Any]) -> dict[Place, int]:
        filled = {place: batch for place, batch in batches.items() if batch.record_count()}
        async with asyncio.timeout(self._deadline):
            sent = [await self._producer.send_batch(batch, topic, partition=n) for (topic, n), batch in filled.items()]
            answers = await asyncio.gather(*sent)
        return {
            place: answer.offset + batch.record_count()
            for (place, batch), answer in zip(filled.items(), answers, strict=True)
        }

    async def aclose(self) -> None:
        """Returns quickly, broker or not. What was never confirmed is dropped."""
        # `stop` would wait for unconfirmed batches, and with its wait cut short it leaves the sockets open.
        self._producer._message_accumulator.fail_all(TimeoutError())
        await self._producer.client.close()
        with suppress(Exception):
            async with asyncio.timeout(1):
                await self._producer.stop()
