"""Writing deliveries to the deliveries topic, each under its key."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from typing import Self

from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.installation import Installation, administering, describe_existing, find, prepare
from fiscalstream.kafka.metadata import describe_topic
from fiscalstream.kafka.sender import Outgoing, Sender
from fiscalstream.kafka.topics import Topics
from fiscalstream.logs import describe
from fiscalstream.settings import Settings
from fiscalstream.tffiscal.routing import key_for

_DEADLINE_SECONDS = 20
_CHECK_SECONDS = 1


async def existing_installation(settings: Settings) -> Installation | None:
    """The installation that `Publisher.connect` would join, or None where it would set one up. Changes nothing."""
    async with administering(settings) as admin:
        return await find(settings, await describe_existing(admin, Topics.under(settings.topic_prefix)))


class Publisher:
    """Every method raises TryAgainError when Kafka fails. After that, close it and connect anew."""

    def __init__(self, installation: Installation, sender: Sender) -> None:
        self.installation = installation
        self._sender = sender
        self._topic_id: str | None = None

    @classmethod
    async def connect(cls, settings: Settings) -> Self:
        """Sets the topics up if they are new. Raises NeedsOperatorError where deliveries would not be safe."""
        topics = Topics.under(settings.topic_prefix)
        installation = await prepare(settings, (topics.deliveries, topics.installation))
        try:
            return cls(installation, await Sender.connect(settings, _DEADLINE_SECONDS))
        except KAFKA_TROUBLE as error:
            raise TryAgainError(f"Kafka does not answer: {describe(error)}") from None

    async def publish(self, deliveries: Iterable[Delivery]) -> None:
        """On return every in-sync replica holds them all. If it raises, some may still arrive."""
        await self.send(records.outgoing(self.installation, key_for(one), one) for one in deliveries)

    async def send(self, outgoing: Iterable[Outgoing]) -> None:
        try:
            await self._sender.send(outgoing)
        except KAFKA_TROUBLE as error:
            topic = self.installation.topics.deliveries
            raise TryAgainError(f"Kafka did not confirm a write to {topic}: {describe(error)}") from None

    async def check_topic(self) -> None:
        """Raises TryAgainError if deliveries was deleted since the first call. It passes if Kafka does not answer.

        A write names its topic by name alone, so without this check it could land in the middle of a restore.
        """
        topic = self.installation.topics.deliveries
        with suppress(*KAFKA_TROUBLE):
            async with asyncio.timeout(_CHECK_SECONDS):
                found = await describe_topic(self._sender.client, topic)
            if found is None or self._topic_id not in (None, found.id):
                raise TryAgainError(f"the topic {topic} was deleted")
            self._topic_id = found.id

    async def aclose(self) -> None:
        await self._sender.aclose()
