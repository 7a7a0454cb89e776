"""What a row sends. It follows from the row and those before it, so a replay sends the same bytes."""

from collections.abc import Iterator

from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.records import CLOUD_EVENT, Hop, HopKind
from fiscalstream.kafka.sender import Outgoing
from streams.table.row import Row
from streams.table.store import Store


def public_record(installation: Installation, partition: int, row: Row) -> Outgoing | None:
    """Every topic has the same keys and partition count, so a record keeps its delivery's partition."""
    topics, key = installation.topics, row.subject.encode()
    if row.record:
        return (
            topics.notices if row.type == "notice" else topics.status,
            partition,
            key,
            row.record,
            CLOUD_EVENT,
        )
    if row.type != "dead":
        return None
    about = {"reason": row.reason, "partition": partition, "offset": row.offset}
    headers = records.headers_of(row.delivery) + ([row.hop.header()] if row.hop else [])
    headers += [(f"fiscalstream-{name}", str(value).encode()) for name, value in about.items()]
    return topics.dead_letters, partition, key, row.delivery.body, headers


def fact_for_claimants(installation: Installation, row: Row, claimants: list[tuple[int, str]]) -> Iterator[Outgoing]:
    for offset, claimant in claimants:
        if offset < row.offset:
            yield records.outgoing(installation, claimant, row.delivery, Hop(HopKind.FACT, row.subject))


def facts_for_claimant(installation: Installation, store: Store, claim: Row) -> Iterator[Outgoing]:
    """Lazy, since a key may hold more than fits in memory. Run it once the store has the batch's rows."""
    offset = -1
    while (row := store.event_after(claim.subject, offset)) and (offset := row.offset) < claim.offset:
        yield records.outgoing(installation, claim.name, row.delivery, Hop(HopKind.FACT, claim.subject))
