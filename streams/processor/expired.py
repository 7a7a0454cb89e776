"""Deliveries that are gone from their topic, read back from the rows that they left."""

from collections.abc import Iterator

from fiscalstream.kafka.losses import Loss
from fiscalstream.kafka.topics import Topics
from streams.processor.checkpoint import Checkpoint
from streams.processor.inputs import InputRecord
from streams.store.partition import PartitionStore


def from_rows(topics: Topics, store: PartitionStore, point: Checkpoint) -> Iterator[list[InputRecord]]:
    """The checkpoint's unsent deliveries in order, in batches that may be empty. Each replays as the original would.

    At the end it raises NeedsOperatorError if a worker is known to have left one unfinished that has no row:
    that may have been a duplicate, or a delivery that was never forwarded.
    """
    partition, found = store.partition, 0
    for rows in store.pages(point.unsent):
        found += len(rows)
        yield [InputRecord(partition, row.offset, row.written_at, row.subject, row.delivery, row.hop) for row in rows]
    if point.is_committed and found < len(point.unsent):
        first = point.confirmed
        point.go_on_without(Loss(topics.deliveries, partition, first, first + len(point.unsent) - 1))
