"""Records that are gone from a topic, and the operator's word that the installation goes on without them.

Each acceptance is a JSON record of the installation topic, after offset 0, so every worker reads the same:

    {"format": 1, "lost": "records", "topic": ..., "topic_id": ..., "partition": 3, "first": 0, "last": 41}
    {"format": 1, "lost": "deliveries", "topic_id": ...}      the id of the topic that took the lost one's place
"""

import asyncio
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from aiokafka import TopicPartition

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.installation_records import later_records
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.sender import NO_HEADERS, Sender
from fiscalstream.kafka.topics import Existing, Topics
from fiscalstream.kafka.version_steps import steps_in
from fiscalstream.settings import Settings

FORMAT = 1
RESTORE_OR_ACCEPT = "restore the topic from a backup, or go on without them with `fiscalstream accept-loss{}`"
RESTORE_OR_REBUILD = "restore the topic from a backup, or rebuild it as docs/going-live.md describes"
# Rows are ordered by their offset in deliveries, and a new topic starts at 0 again. So the table adds
# this to the offsets for each time that the topic was replaced.
_OFFSETS_PER_TOPIC = 10**12
_TIMEOUT_SECONDS = 10


class Loss(NamedTuple):
    topic: str
    partition: int
    first: int
    last: int

    def __str__(self) -> str:
        return f"partition {self.partition} of {self.topic} lacks offsets {self.first} to {self.last}"


@dataclass(frozen=True)
class Losses:
    """What the topics have lost and what has been accepted. The default is an installation that lost nothing."""

    starts: Mapping[tuple[str, int], int] = field(default_factory=dict)  # each partition's first offset
    topic_ids: Mapping[str, str] = field(default_factory=dict)
    accepted: tuple[Loss, ...] = ()
    replacements: tuple[str, ...] = ()  # the ids of the accepted new deliveries topics

    @property
    def offset_base(self) -> int:
        """A row's offset is this plus its delivery's offset in today's topic."""
        return len(self.replacements) * _OFFSETS_PER_TOPIC

    def is_accepted(self, loss: Loss) -> bool:
        return any(one[:2] == loss[:2] and one.first <= loss.first and loss.last <= one.last for one in self.accepted)

    def unaccepted(self) -> list[Loss]:
        """Of each partition that no longer starts at offset 0."""
        expired = (Loss(*tp, 0, start - 1) for tp, start in sorted(self.starts.items()) if start)
        return [loss for loss in expired if not self.is_accepted(loss)]

    def faults(self, topics: Topics) -> Iterator[str]:
        for loss in self.unaccepted():
            fix = RESTORE_OR_REBUILD if loss.topic == topics.rows else RESTORE_OR_ACCEPT.format("")
            yield f"{loss}, which expired or were deleted: {fix}"


async def find_losses(reader: Any, installation: Installation, partitions: Mapping[str, Iterable[int]]) -> Losses:
    """Looks at the given partitions of each topic. `reader` is a consumer in no group, for this call alone."""
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        ids = await topic_ids(reader, partitions)
        tps = [TopicPartition(topic, n) for topic in ids for n in partitions[topic]]
        starts = await reader.beginning_offsets(tps) if tps else {}
        records = await later_records(reader, installation.topics.installation)
    if steps_in(records) != installation.steps:
        raise NeedsOperatorError("the installation has been restored since this process started: start it again")
    accepted, replacements = [], []
    for said in records:
        with suppress(ValueError, TypeError, KeyError):  # not an acceptance: a later proposal, or a stranger's record
            if said["lost"] and said["format"] > FORMAT:
                raise NeedsOperatorError(f"{installation.topics.installation} holds a later format: upgrade")
            if said["lost"] == "deliveries":
                replacements.append(said["topic_id"])
            elif said["topic_id"] == ids.get(said["topic"]):  # a topic made anew has its own offsets
                accepted.append(Loss(said["topic"], *(int(said[name]) for name in Loss._fields[1:])))
    return Losses(starts, ids, tuple(accepted), tuple(replacements))


def partitions_in_use(installation: Installation, existing: Mapping[str, Existing]) -> dict[str, range]:
    """Those of every topic that exists, but for the installation's, whose start `find` checks."""
    return {
        name: range(min(topic.partitions, installation.partitions))
        for name, topic in existing.items()
        if name != installation.topics.installation
    }


async def accept(
    settings: Settings, installation: Installation, found: Losses, losses: Iterable[Loss], *, is_replaced: bool
) -> None:
    """On return Kafka holds the acceptances. `is_replaced` accepts a new deliveries topic in the old one's place."""
    topics = installation.topics
    said = [{"lost": "records", "topic_id": found.topic_ids[loss.topic], **loss._asdict()} for loss in losses]
    if is_replaced:
        said.append({"lost": "deliveries", "topic_id": found.topic_ids[topics.deliveries]})
    values = [orjson.dumps({"format": FORMAT} | one) for one in said]
    async with aclosing(await Sender.connect(settings, _TIMEOUT_SECONDS)) as sender:
        # Each under a key of its own, since this topic may be compacted.
        await sender.send((topics.installation, 0, uuid.uuid4().hex.encode(), value, NO_HEADERS) for value in values)
