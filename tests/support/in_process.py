"""A `Stack` with no Kafka and no child process: real web servers over a `Table`."""

import asyncio
import time
from collections import namedtuple
from contextlib import AsyncExitStack
from types import SimpleNamespace

from fiscalstream.delivery import Delivery
from fiscalstream.hosting import listen, running
from fiscalstream.times import from_millis
from streams.queries import router
from streams.web.server import serving
from tests.support.stack import API_TOKEN, Stack
from tests.support.table import Record, Table

_PartitionRecord = namedtuple("_PartitionRecord", ["topic", "partition", *Record._fields])


class _SmallPages(router.Router):
    """Reads long lists three entries at a time, so that small books cross many page ends."""

    async def page(self, view, after, limit, **of):
        return await super().page(view, after, 3 if limit == router._STREAM_PAGE else limit, **of)


class InProcessStack(Stack):
    """Two workers that own half of the partitions each, and ask each other over HTTP. There is no ingress.

    With `small_pages`, the first worker reads long lists in very short pages.
    """

    def __init__(self, root, *, small_pages=False):
        super().__init__(root, None, TOPIC_PREFIX="t")
        self.table = Table(root / "table", self.variables["PARTITIONS"])
        self._routers = [_SmallPages if small_pages else router.Router, router.Router]

    async def __aenter__(self):
        await super().__aenter__()
        async with AsyncExitStack() as opened:
            listeners = [opened.enter_context(listen("127.0.0.1", 0)) for _ in self._routers]
            ports = [listener.getsockname()[1] for listener in listeners]
            self.workers = [SimpleNamespace(port=port, url=f"http://127.0.0.1:{port}") for port in ports]
            owners = {n: self.workers[n % 2].url for n in self.table.partitions}
            peers = await opened.enter_async_context(router.peer_session(API_TOKEN))
            for worker, listener, router_class in zip(self.workers, listeners, self._routers, strict=True):
                context = worker.context = self.table.worker(self.settings, worker.url, owners, peers, router_class)
                opened.callback(context.local.close)
                await opened.enter_async_context(running(context.tokens.follow(), context.following.run()))
                await opened.enter_async_context(serving(context, listener))
            self._running = opened.pop_all()
        self.worker = self.workers[0]
        self.variables["API_URL"] = self.worker.url
        return self

    async def __aexit__(self, *error):
        await super().__aexit__(*error)
        await self._running.aclose()
        self.table.store.close()

    async def publish(self, *deliveries, at_once=8):
        """They are applied on return. As under a busy broker, those sent at once share a millisecond."""
        for first in range(0, len(deliveries), at_once):
            self.table.clock = time.time_ns() // 1_000_000
            self.table.put(
                *(
                    one._replace(received_at=from_millis(self.table.clock))
                    for one in deliveries[first : first + at_once]
                )
            )
            await asyncio.sleep(0.002)
        await self.table.run()

    async def play(self, webhooks, app="shop", at_once=8):
        await self.publish(
            *(Delivery(one.body, app, one.event_type, one.event_id) for one in webhooks), at_once=at_once
        )

    async def settle(self, timeout=None):
        """Nothing is ever waiting."""

    async def read(self, topic):
        logs = self.table.logs
        return [_PartitionRecord(topic, n, *record) for n in self.table.partitions for record in logs[topic, n]]
