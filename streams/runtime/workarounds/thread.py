"""The thread in which Faust runs aiokafka's consumer. Everything here runs on that thread's loop."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from inspect import isawaitable
from typing import Any

from aiokafka import TopicPartition
from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from fiscalstream.kafka.connection import Consumer, client_options
from fiscalstream.settings import MIB
from streams.runtime.workarounds.transactions import show_hidden_offsets

FETCH_WAIT_SECONDS = 0.5
_BATCH_RECORDS, _BATCH_BYTES, _SLICE = 1000, 4 * MIB, 50


class ConsumerThread(AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust's own takes no limit on a fetch's total size, and knows nothing of our security settings."""
        settings = self.app.settings
        show_hidden_offsets()
        return Consumer(
            group_id=settings.topic_prefix,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",  # the agent and the store both notice a jump
            isolation_level="read_committed",  # what its writer aborted must not take effect
            session_timeout_ms=int(settings.session_timeout * 1000),
            heartbeat_interval_ms=1000,
            rebalance_timeout_ms=60_000,
            request_timeout_ms=75_000,  # a join may take the whole rebalance timeout
            max_poll_interval_ms=2**31 - 1,  # the watchdog deals with a stuck worker
            fetch_max_wait_ms=int(FETCH_WAIT_SECONDS * 1000),
            fetch_max_bytes=8 * MIB,
            **client_options(settings),
        )

    async def on_start(self) -> None:
        """Fault: a worker cut off from the broker keeps its partitions, and answers from old state.

        aiokafka tells nobody of its heartbeats, so each that succeeds is noted here.
        """
        await super().on_start()
        coordinator, membership = self._consumer._coordinator, self.app.membership
        heartbeat = coordinator._do_heartbeat

        async def noted_heartbeat() -> bool:
            sent_at = time.monotonic()
            accepted: bool = await heartbeat()
            if accepted:
                membership.heartbeat_sent_at = sent_at
            return accepted

        coordinator._do_heartbeat = noted_heartbeat

    async def call_thread(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Fault: Faust's calls share two queue workers and outlive their callers, so a seek can land late."""

        async def call() -> Any:
            result = function(*args, **kwargs)
            return await result if isawaitable(result) else result

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call(), self.thread_loop))

    def with_client(self, function: Callable[[Any], Any]) -> Coroutine[Any, Any, Any]:
        return self.call_thread(function, self._ensure_consumer())


async def fetch(client: Any, wanted: frozenset[TopicPartition]) -> dict[TopicPartition, list[Any]]:
    """The next records of the wanted partitions, within a bound on their size once decompressed.

    Fault: Faust passes aiokafka its live set of partitions. A rebalance empties that, aiokafka reads
    an empty set as "all", and Faust drops what comes back. This takes a frozen, non-empty one.
    """
    assert wanted
    assigned = client.assignment()
    if client.paused() != assigned - wanted:  # Faust's pausing never reaches aiokafka, which would prefetch
        client.pause(*(assigned - wanted))
        client.resume(*(assigned & wanted))
    fetched: dict[TopicPartition, list[Any]] = {}
    count = size = 0
    while count < _BATCH_RECORDS and size < _BATCH_BYTES:
        more = await _arrived(client, wanted)
        if not more and not fetched:
            with suppress(TimeoutError):
                await asyncio.wait_for(client._fetcher._create_fetch_waiter(), FETCH_WAIT_SECONDS)
            more = await _arrived(client, wanted)
        if not more:
            break
        for place, records in more.items():
            fetched.setdefault(place, []).extend(records)
            count += len(records)
            size += sum([record.serialized_value_size for record in records])
    return fetched


async def _arrived(client: Any, wanted: frozenset[TopicPartition]) -> dict[TopicPartition, list[Any]]:
    """Never waits. Fault: once a rebalance has begun, aiokafka's fetch waits for its end, and the
    rebalance waits for the fetch to give up its turn. The worker would hang, and hold the group up for a minute."""
    if client._subscription.reassignment_in_progress:
        return {}
    records: dict[TopicPartition, list[Any]] = await client._fetcher.fetched_records(wanted, 0, _SLICE)
    return records
