"""Fetching from an aiokafka consumer: only the wanted partitions, a bounded amount, and never for long."""

import asyncio
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from fiscalstream.settings import MIB

FETCH_WAIT_SECONDS = 0.25  # also how long a rebalance may wait for a fetch to end
FETCH_OPTIONS = {"fetch_max_wait_ms": int(FETCH_WAIT_SECONDS * 1000), "fetch_max_bytes": 8 * MIB}
SMALL_FETCH = 100  # records
_MOST_BYTES, _SLICE = 4 * MIB, 50


async def fetch(client: Any, wanted: frozenset[TopicPartition], most: int) -> dict[TopicPartition, list[Any]]:
    """About `most` records of the wanted partitions, within a bound on their size once decompressed.

    Fault: Faust passes aiokafka its live set of partitions. A rebalance empties that, aiokafka reads
    an empty set as "all", and Faust drops what comes back. This takes a frozen, non-empty one.
    """
    assert wanted
    assigned = client.assignment()
    if client.paused() != assigned - wanted:  # or aiokafka would prefetch the others
        client.pause(*(assigned - wanted))
        client.resume(*(assigned & wanted))
    fetched: dict[TopicPartition, list[Any]] = {}
    count = size = 0
    while count < most and size < _MOST_BYTES:
        more = await _arrived(client, wanted)
        if not more and not fetched:
            with suppress(TimeoutError):
                await asyncio.wait_for(client._fetcher._create_fetch_waiter(), FETCH_WAIT_SECONDS)
            more = await _arrived(client, wanted)
        if not more:
            break
        for tp, records in more.items():
            fetched.setdefault(tp, []).extend(records)
            count += len(records)
            size += sum([len(record.value or b"") for record in records])
    if 0 < count < SMALL_FETCH:  # a prefetch would return with the very next record, and so keep each fetch small
        client.pause(*assigned & client.assignment())
    return fetched


async def _arrived(client: Any, wanted: frozenset[TopicPartition]) -> dict[TopicPartition, list[Any]]:
    """Never waits. Fault: once a rebalance has begun, aiokafka's fetch waits for its end, and the
    rebalance waits for the fetch to give up its turn. The worker would hang, and hold the group up for a minute."""
    if client._subscription.reassignment_in_progress:
        return {}
    records: dict[TopicPartition, list[Any]] = await client._fetcher.fetched_records(wanted, 0, _SLICE)
    return records
