"""Deliveries that are gone from their topic, read back from the rows that they left."""

from collections.abc import Iterator

from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.losses import Loss
from fiscalstream.kafka.topics import partition_for
from streams.agent.arrival import Arrival
from streams.agent.checkpoint import Checkpoint
from streams.table.store import Store


def from_rows(installation: Installation, store: Store, partition: int, point: Checkpoint) -> Iterator[list[Arrival]]:
    """The checkpoint's unsent deliveries in order, in batches that may be empty. Each replays as the original would.

    At the end it raises NeedsOperatorError if a worker is known to have left one unfinished that has no row:
    that may have been a duplicate, or an NF-e result whose claim was never sent.
    """

    def is_here(subject: str) -> bool:
        return partition_for(subject.encode(), installation.partitions) == partition

    found = 0
    for rows in store.pages(point.unsent, is_here):
        found += len(rows)
        yield [Arrival(partition, row.offset, row.written_at, row.subject, row.delivery, row.hop) for row in rows]
    if point.is_committed and found < len(point.unsent):
        first = point.confirmed
        point.go_on_without(Loss(installation.topics.deliveries, partition, first, first + len(point.unsent) - 1))
