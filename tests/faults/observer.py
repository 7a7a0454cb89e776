"""A subscriber that asks the workers about whatever it has just seen published."""

import asyncio
from collections import Counter, deque
from contextlib import suppress
from random import Random
from typing import NamedTuple

import orjson
from aiokafka import TopicPartition

from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading


class Observation(NamedTuple):
    subject: str
    published: int  # the version on the status topic before the question was asked
    status: int
    document: dict | None


class Observer:
    def __init__(self, stack, seed):
        self.asked, self.observations = 0, []
        self.records = Counter()  # of the status topic, by partition
        self.last_record = b""
        self._stack, self._chance = stack, Random(seed)
        self._published, self._recent = {}, deque(maxlen=50)

    async def subscribe(self):
        stack = self._stack
        async with reading(stack.settings, auto_offset_reset="earliest", request_timeout_ms=5000) as consumer:
            consumer.assign([TopicPartition(stack.topics.status, n) for n in range(stack.settings.partitions)])
            while True:
                with suppress(*KAFKA_TROUBLE):
                    record = await consumer.getone()
                    self.records[record.partition] += 1
                    self.last_record = record.value
                    document = orjson.loads(record.value)["data"]["document"]
                    if document["version"] > self._published.get(document["subject"], 0):
                        self._published[document["subject"]] = document["version"]
                        self._recent.append((document["subject"], document["id"]))

    async def question(self, worker):
        """Waits for no answer before asking again, so a stalled worker wakes to many recent questions."""

        async def ask_briefly():
            with suppress(TimeoutError):
                async with asyncio.timeout(7):
                    await self._ask(worker, *self._chance.choice(self._recent))

        async with asyncio.TaskGroup() as asking:
            while True:
                await asyncio.sleep(0.1)
                if self._recent:
                    self.asked += 1
                    asking.create_task(ask_briefly())

    async def _ask(self, worker, subject, document_id):
        """By subject, which one worker answers, or by a list, which needs them all."""
        published = self._published[subject]
        if document_id and self._chance.random() < 0.3:
            status, answer = await self._stack.get(worker, f"/v1/documents?id={document_id}")
            if status == 200:
                answer = next((item for item in answer["items"] if item["subject"] == subject), None)
        else:
            status, answer = await self._stack.get(worker, f"/v1/documents/{subject}")
        if status:
            self.observations.append(Observation(subject, published, status, answer if status == 200 else None))
