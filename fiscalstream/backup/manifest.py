"""What one backup says of itself. Topics go by their field in `Topics`, so that any prefix can take them."""

from typing import Any

from pydantic import BaseModel

from fiscalstream.kafka.version_steps import VersionStep, steps_in

FORMAT = 1


class Segment(BaseModel, frozen=True):
    """An object that holds Kafka's record batches of one partition. Offsets that it lacks had no record to keep."""

    sha256: str  # which is also its name
    first: int
    end: int


class Partition(BaseModel, frozen=True):
    topic: str
    number: int
    start: int
    end: int
    last_batch: tuple[int, int] | None  # its offset and CRC, by which the next backup knows the same log
    continues: bool  # whether the parent backup's segments come before these
    segments: list[Segment]


class Commit(BaseModel, frozen=True):
    topic: str
    partition: int
    offset: int
    metadata: str


class Manifest(BaseModel, frozen=True):
    format: int = FORMAT
    parent: str | None  # the name of the backup that this one adds to
    taken_at: int  # when it began, in milliseconds
    installation: str
    partition_count: int
    topic_prefix: str
    topic_ids: dict[str, str]
    installation_records: list[dict[str, Any]]  # those after offset 0
    workers: list[Commit]
    subscribers: dict[str, list[Commit]]  # by group
    partitions: list[Partition]

    @property
    def steps(self) -> tuple[VersionStep, ...]:
        return steps_in(self.installation_records)

    @property
    def records(self) -> int:
        return sum(partition.end - partition.start for partition in self.partitions)
