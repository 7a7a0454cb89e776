"""The thread in which Faust runs aiokafka's consumer. Everything here runs on that thread's loop."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from inspect import isawaitable
from typing import Any

from faust.transport.drivers.aiokafka import AIOKafkaConsumerThread

from fiscalstream.kafka.connection import Consumer, client_options
from streams.runtime.workarounds import unpacking
from streams.runtime.workarounds.fetch import FETCH_OPTIONS


class ConsumerThread(AIOKafkaConsumerThread):
    app: Any

    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust's own takes no limit on a fetch's total size, and knows nothing of our security settings."""
        settings = self.app.settings
        unpacking.install()
        return Consumer(
            group_id=settings.topic_prefix,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",  # the agent and the store both notice a jump
            isolation_level="read_committed",  # what its writer aborted must not take effect
            session_timeout_ms=int(settings.session_timeout * 1000),
            heartbeat_interval_ms=300,  # a member learns of a rebalance from its heartbeat
            rebalance_timeout_ms=60_000,
            request_timeout_ms=75_000,  # a join may take the whole rebalance timeout
            max_poll_interval_ms=2**31 - 1,  # the watchdog deals with a stuck worker
            **FETCH_OPTIONS,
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
            if accepted and not coordinator._rejoin_needed_fut.done():  # a rebalance may drop a slow member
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
