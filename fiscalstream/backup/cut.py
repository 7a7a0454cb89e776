"""Choosing where a backup ends in each partition, while the services go on writing.

A delivery is written first, then its row, then its outputs, and then its offset is committed. The cut asks about
those in the opposite order. So whatever it holds, it also holds all that came before: no public record lacks its
row, and no row its delivery. What is missing after the committed offsets, the workers make again by replaying.
"""

import time
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from fiscalstream.backup import groups
from fiscalstream.backup.manifest import Commit
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.installation_records import later_records
from fiscalstream.kafka.losses import Losses, find_losses

_IN_ORDER = (("status", "notices", "dead_letters"), ("rows",), ("deliveries",))
_DAMAGED = "A backup of that would take a good one's place, so first do as docs/going-live.md describes"


class Cut(NamedTuple):
    taken_at: int
    workers: list[Commit]
    subscribers: dict[str, list[Commit]]
    ends: dict[TopicPartition, int]
    installation_records: list[dict[str, Any]]
    losses: Losses


async def take_cut(admin: Any, reader: Any, installation: Installation, workers_group: str) -> Cut:
    """Raises NeedsOperatorError where a topic is known to have been recreated or cut short."""
    topics, numbers, taken_at = installation.topics, range(installation.partitions), int(time.time() * 1000)
    subscribers = await groups.subscribers_of(admin, topics, workers_group)
    workers = await groups.workers_of(admin, topics, workers_group)
    ends: dict[TopicPartition, int] = {}
    for fields in _IN_ORDER:
        ends |= await reader.end_offsets([TopicPartition(getattr(topics, f), n) for f in fields for n in numbers])
    losses = await find_losses(reader, installation, {tp.topic: numbers for tp in ends})
    records = await later_records(reader, topics.installation)
    for commit in workers:
        reached = groups.checkpoint_in(commit).get("ends", {})
        for field, topic in topics._asdict().items():
            if (end := ends.get((topic, commit.partition))) is not None and end < reached.get(field, 0):
                raise damaged(f"partition {commit.partition} of {topic} was recreated or cut short")
    return Cut(taken_at, workers, subscribers, ends, records, losses)


def damaged(evidence: str) -> NeedsOperatorError:
    return NeedsOperatorError(f"{evidence}. {_DAMAGED}")
