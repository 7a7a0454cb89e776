"""What a row sends. That follows from the row and those before it, so a replay sends the same again."""

from collections.abc import Iterable, Iterator
from itertools import chain

from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.records import CLOUD_EVENT, Hop, HopKind
from fiscalstream.kafka.sender import Outgoing
from fiscalstream.tffiscal.salvage import named_subjects
from streams.processor import actions, imports, join
from streams.processor.key_state import KeyState
from streams.store.partition import PartitionStore
from streams.store.row import Row


def of_row(installation: Installation, store: PartitionStore, row: Row, state: KeyState) -> Iterable[Outgoing]:
    """Lazy, since a key may hold more than fits in memory. Run it once the store has the batch's rows.

    Every topic has the same keys and partition count, so a public record keeps its delivery's partition.
    """
    topic = installation.topics.notices if row.type == "notice" else installation.topics.status
    published = [(topic, store.partition, row.subject.encode(), row.record, CLOUD_EVENT)] if row.record else []
    if row.type == "event" and not (state.claimants or state.undone):
        return published
    return chain(published, _others(installation, store, row, state))


def _others(installation: Installation, store: PartitionStore, row: Row, state: KeyState) -> Iterator[Outgoing]:
    if row.type == "dead":
        about = {"reason": row.reason, "partition": store.partition, "offset": row.offset}
        headers = records.headers_of(row.delivery) + ([row.hop.header()] if row.hop else [])
        headers += [(f"fiscalstream-{name}", str(value).encode()) for name, value in about.items()]
        yield installation.topics.dead_letters, store.partition, row.subject.encode(), row.delivery.body, headers
    for target, carried, hop in _hops(installation, store, row, state):
        yield records.outgoing(installation, target, carried.delivery, hop)


def _hops(
    installation: Installation, store: PartitionStore, row: Row, state: KeyState
) -> Iterator[tuple[str, Row, Hop]]:
    """The hops to send, each with its target key and the row whose delivery it carries."""
    claimants = [claimant for offset, claimant in state.claimants if offset < row.offset]
    match row.type:
        case "pending":
            yield _claim(row, row.reason)
        case "claim":
            for earlier in store.rows_before(row):
                yield from _to_claimants(earlier, [row.name])
            yield row.name, row, Hop(HopKind.CLAIMED, row.subject)
        case "rederived":
            for access_key, result in join.missing_claims(state, store.rows_before(row)):
                yield _claim(result, access_key)
            for earlier in store.rows_before(row) if state.is_held else ():
                if earlier.type in ("dead", "resolved"):
                    yield from _to_named_subjects(earlier)
                    yield from _to_claimants(earlier, claimants)
        case "broadcast":
            yield from imports.broadcast(row, installation.partitions)
        case "block":
            yield from (_claim(result, access_key) for access_key, result in imports.results_in_block(store, row))
        case "undone-batch":
            yield from ((subject, row, Hop(HopKind.UNDO)) for subject in store.subjects_in_batch(row.name))
        case "action" | "action-undone":
            yield from actions.to_dead_letter(store, row)
        case _:
            yield from join.holdings(row, state)
            yield from _to_named_subjects(row)
            yield from _to_claimants(row, claimants)


def _claim(result: Row, access_key: str) -> tuple[str, Row, Hop]:
    return join.subject_of_key(result.subject, access_key), result, Hop(HopKind.CLAIM, result.subject)


def _to_claimants(row: Row, claimants: list[str]) -> Iterator[tuple[str, Row, Hop]]:
    if hop := join.hop_to_claimants(row):
        yield from ((claimant, row, hop) for claimant in claimants)


def _to_named_subjects(row: Row) -> Iterator[tuple[str, Row, Hop]]:
    """A dead letter holds its own key's document by itself, and any other by a hop."""
    if row.type in ("dead", "resolved"):
        hop = Hop(HopKind.UNREADABLE if row.type == "dead" else HopKind.READABLE, row.subject)
        yield from ((subject, row, hop) for subject in named_subjects(row.delivery) if subject != row.subject)
