"""Faust's consumer, with the parts of aiokafka's coordinator that neither library offers."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

import uvloop
from aiokafka import TopicPartition, errors
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.logs import RateLimitedLog
from streams.runtime.workarounds.thread import ConsumerThread


class Consumer(driver.Consumer):
    app: Any
    _thread: ConsumerThread

    def _new_consumer_thread(self) -> ConsumerThread:
        return ConsumerThread(self, loop=self.loop, thread_loop=uvloop.new_event_loop(), beacon=self.beacon)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        """Fault: Faust's pausing never reaches aiokafka, which would prefetch from the wrong offsets."""
        await self._thread.with_client(lambda client: client.pause(*client.assignment()))
        await super().on_partitions_assigned(assigned, generation_id)

    async def seek_all(self, offsets: Mapping[TopicPartition, int]) -> None:
        """Fault: Faust seeks to commits only, and leaves a partition with no commit wherever it was."""
        await self._thread.with_client(
            lambda client: [client.seek(tp, offsets[tp]) for tp in client.assignment() & offsets.keys()]
        )

    async def committed_offsets(self, tps: Collection[TopicPartition]) -> dict[TopicPartition, Any]:
        """With their metadata, which `committed` leaves out."""
        return dict(await self._thread.with_client(lambda client: client._coordinator.fetch_committed_offsets(tps)))

    def request_rebalance(self) -> None:
        self._thread.thread_loop.call_soon_threadsafe(self._thread._ensure_consumer()._coordinator.request_rejoin)

    async def leave_group(self) -> None:
        """Faust leaves last of all when it stops, and until then nobody else may have the partitions."""
        await self._thread.with_client(lambda client: client._coordinator.close())

    async def verify_all_partitions_active(self) -> None:
        """Faust's check only logs, and itself fails during a rebalance. The watchdog does this job."""

    async def collect_group_errors(self) -> None:
        """Fault: after an error aiokafka's coordinator waits for it to be collected, which Faust never does."""
        waiting = RateLimitedLog()

        def collect(client: Any) -> None:
            try:
                client._coordinator.check_errors()
            except errors.InvalidSessionTimeoutError:
                raise NeedsOperatorError("Kafka does not allow this FISCALSTREAM_SESSION_TIMEOUT: change it") from None
            except errors.InconsistentGroupProtocolError:
                waiting.warn("Waiting for the workers of another release to stop: see the upgrade steps")
            except (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError):
                raise
            except errors.KafkaError:
                if client._coordinator._coordination_task.done():
                    raise

        while True:
            await asyncio.sleep(1)
            if self.app.tables.started:  # the last of Faust's services, after the consumer
                await self._thread.with_client(collect)
