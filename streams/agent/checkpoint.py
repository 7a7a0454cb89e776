"""What is committed for a partition, and where the agent starts from it."""

from dataclasses import dataclass, field

import orjson

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.sender import Place
from fiscalstream.kafka.topics import Topics
from streams.table.store import Progress

_REBUILD = "restore the topic from a backup, or rebuild it as docs/going-live.md describes"


@dataclass(slots=True)
class Checkpoint:
    # The next offset that the agent must be given.
    expected: int
    # Every offset below this one has its row and its outputs confirmed.
    confirmed: int
    # How long each topic that we write is known to be. It is committed with the offset, as metadata,
    # so that a topic which was recreated or cut short is noticed rather than quietly continued.
    ends: dict[str, int] = field(default_factory=dict)

    def metadata(self) -> str:
        return orjson.dumps({"format": 1, "ends": self.ends}).decode()


def resume(
    topics: Topics,
    partition: int,
    committed: tuple[int, str] | None,
    progress: Progress,
    ends: dict[Place, int],
) -> Checkpoint:
    """Raises NeedsOperatorError where a topic is shorter than the commit or the store knows it to be."""
    offset, metadata = committed or (0, "")
    known: dict[str, int] = {}
    if metadata:
        known = orjson.loads(metadata)["ends"]
    else:  # somebody else's commit, such as a reset to the latest offset, does not get to skip anything
        offset = min(offset, max(progress.last_offset, 0))

    least = known | {
        "deliveries": max(offset, progress.last_offset + 1),
        "rows": max(known.get("rows", 0), progress.end),
    }
    for name, topic in topics._asdict().items():
        if (found := ends.get((topic, partition), 0)) < least.get(name, 0):
            raise NeedsOperatorError(
                f"partition {partition} of {topic} ends at offset {found} but had reached {least[name]}, "
                f"so it was recreated or cut short: {_REBUILD}"
            )
    if progress.last_offset < known.get("last_row", -1):
        raise NeedsOperatorError(f"partition {partition} of {topics.rows} lacks rows that it had: {_REBUILD}")
    # The last row's own delivery is read again, to see that its offset still names it.
    start = min(offset, progress.last_offset) if progress.last_offset >= 0 else offset
    return Checkpoint(start, offset, known)
