"""What is committed for a partition, and where the agent starts from it."""

from dataclasses import dataclass, field
from typing import Any

import orjson

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.losses import RESTORE_OR_ACCEPT, RESTORE_OR_REBUILD, Loss, Losses
from fiscalstream.kafka.sender import TopicPartition
from fiscalstream.kafka.topics import Topics
from fiscalstream.logs import log
from streams.store.partition import Progress


@dataclass(slots=True)
class Checkpoint:
    # The next offset that the agent must be given.
    expected: int
    # Every offset below this one has its row and its outputs confirmed.
    confirmed: int
    # How long each topic that we write is known to be. It is committed with the offset, as metadata,
    # so that a topic which was recreated or cut short is noticed rather than quietly continued.
    ends: dict[str, int] = field(default_factory=dict)
    # Of the deliveries topic that these offsets belong to.
    topic_id: str = ""
    # As they stood when the partition was opened.
    losses: Losses = field(default_factory=Losses)
    # The offsets, as rows have them, of deliveries that are gone and whose outputs may never have been sent.
    # They are replayed from their rows, and no offset is confirmed until that is done.
    unsent: range = range(0)
    # Whether the start offset is a worker's own commit. If not, a missing delivery with no row is assumed to need none.
    is_committed: bool = False

    def metadata(self) -> str:
        about = {"format": 1, "ends": self.ends, "topic_id": self.topic_id, "base": self.losses.offset_base}
        return orjson.dumps(about).decode()

    def is_of_another_topic(self, topic_id: str) -> bool:
        return _differ(self.topic_id, topic_id)

    def go_on_without(self, loss: Loss, options: str = "") -> None:
        """Raises NeedsOperatorError unless an operator has accepted the loss."""
        if not self.losses.is_accepted(loss):
            raise NeedsOperatorError(f"{loss}, which may not have taken effect: {RESTORE_OR_ACCEPT.format(options)}")
        log.warning("Going on after an accepted loss", loss=str(loss))


def recreated(evidence: str) -> NeedsOperatorError:
    fix = RESTORE_OR_ACCEPT.format(" --deliveries-recreated")
    return NeedsOperatorError(f"{evidence}, so it was recreated or cut short, and deliveries may be lost: {fix}")


def resume(
    topics: Topics,
    partition: int,
    committed: tuple[int, str] | None,
    progress: Progress,
    ends: dict[TopicPartition, int],
    losses: Losses,
) -> Checkpoint:
    """Raises NeedsOperatorError if a topic has lost records that the worker needs, or is shorter than it once was."""
    offset, metadata = committed or (0, "")
    about, topic_id = _parsed(metadata), losses.topic_ids.get(topics.deliveries, "")
    known: dict[str, int] = about.get("ends", {})
    first = losses.starts.get((topics.deliveries, partition), 0)
    last_row = max(progress.last_offset - losses.offset_base, -1)

    is_committed = bool(about)
    if not about:  # somebody else's commit, such as a reset to the latest offset, does not get to skip anything
        offset = min(offset, max(last_row, 0)) if offset > first else 0
    elif about.get("base", 0) != losses.offset_base or _differ(about.get("topic_id", ""), topic_id):
        offset, is_committed = 0, False  # it is an offset of an earlier topic

    if (end := ends.get((topics.deliveries, partition), 0)) < (reached := max(offset, last_row + 1)):
        raise recreated(f"partition {partition} of {topics.deliveries} ends at offset {end} but had reached {reached}")
    check_our_topics(topics, partition, known, progress, ends, losses)

    # The last row's own delivery is read again, to see that its offset still names it.
    start = min(offset, last_row) if last_row >= 0 else offset
    point = Checkpoint(max(start, first), offset, known, topic_id, losses, is_committed=is_committed)
    if (needed := max(offset, last_row + 1)) < first:
        point.go_on_without(Loss(topics.deliveries, partition, needed, first - 1))
    if is_committed or not offset:
        base = losses.offset_base
        point.unsent = range(base + offset if is_committed else 0, min(base + first, progress.last_offset + 1))
    if not point.unsent:
        point.confirmed = max(offset, first)
    if not is_committed and progress.last_offset >= 0:
        log.warning(
            "The workers' committed offset has expired or was reset, so records are published again, "
            "with the same bytes. Kafka drops it after offsets.retention.minutes with no worker running",
            partition=partition,
            from_offset=offset,
        )
    return point


def check_our_topics(
    topics: Topics,
    partition: int,
    known: dict[str, int],
    progress: Progress,
    ends: dict[TopicPartition, int],
    losses: Losses,
) -> None:
    least = known | {"rows": max(known.get("rows", 0), progress.end)}
    for name, topic in topics._asdict().items():
        if (found := ends.get((topic, partition), 0)) < least.get(name, 0):
            raise NeedsOperatorError(
                f"partition {partition} of {topic} ends at offset {found} but had reached {least[name]}, "
                f"so it was recreated or cut short: {RESTORE_OR_REBUILD}"
            )
    if (first := losses.starts.get((topics.rows, partition), 0)) > progress.end:
        raise NeedsOperatorError(f"{Loss(topics.rows, partition, progress.end, first - 1)}: {RESTORE_OR_REBUILD}")
    if progress.last_offset < known.get("last_row", -1):
        raise NeedsOperatorError(f"partition {partition} of {topics.rows} lacks rows that it had: {RESTORE_OR_REBUILD}")


def _parsed(metadata: str) -> dict[str, Any]:
    """Empty unless a worker wrote it."""
    try:
        about = orjson.loads(metadata)
    except ValueError:
        return {}
    return about if isinstance(about, dict) and "ends" in about else {}


def _differ(topic_id: str, other: str) -> bool:
    """An id that is not known differs from none."""
    return bool(topic_id and other) and topic_id != other
