"""Inspecting the topics, without changing anything."""

from typing import NamedTuple

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka import acls
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import (
    Installation,
    administering,
    describe_existing,
    faults_of,
    find,
    partitions_to_be,
)
from fiscalstream.kafka.losses import Losses, find_losses, partitions_in_use
from fiscalstream.kafka.topics import Existing, Topics
from fiscalstream.settings import Settings


class Inspection(NamedTuple):
    brokers: int
    existing: dict[str, Existing]
    installation: Installation | None
    partitions: int  # the permanent count, or what it would be
    faults: list[str]  # each with its fix; a topic is not missing before there is an installation


async def inspect_topics(settings: Settings) -> Inspection:
    """Raises TryAgainError or NeedsOperatorError where Kafka cannot be asked."""
    topics, installation, faults = Topics.under(settings.topic_prefix), None, []
    losses = Losses()
    async with administering(settings) as admin:
        brokers = len((await admin.describe_cluster())["brokers"])
        existing = await describe_existing(admin, topics)
        if topics.installation in existing and "Read" in existing[topics.installation].denied:
            raise NeedsOperatorError(acls.refusal("Read", topics.installation))
        try:
            installation = await find(settings, existing)
            if installation:
                async with reading(settings, fetch_max_wait_ms=10) as reader:
                    losses = await find_losses(reader, installation, partitions_in_use(installation, existing))
        except NeedsOperatorError as error:
            faults.append(str(error))
    partitions = installation.partitions if installation else partitions_to_be(settings, existing)
    for name in topics if installation else existing:
        faults += faults_of(topics, name, existing, partitions)
    return Inspection(brokers, existing, installation, partitions, [*faults, *losses.faults(topics)])
