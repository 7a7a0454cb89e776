"""The Faust app: one agent on the deliveries topic, and one table of rows."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from faust.transport.drivers import aiokafka as driver

from fiscalstream.settings import Settings
from streams.processor.pipeline import Pipeline
from streams.runtime.assignor import Assignor
from streams.runtime.consumer import Batch, Consumer
from streams.runtime.fatal import exit_on_error
from streams.runtime.membership import Membership
from streams.runtime.recovery import TableManager
from streams.runtime.table import RowTable
from streams.runtime.topic_monitor import TopicMonitor
from streams.runtime.workarounds import app


class _Transport(driver.Transport):
    Consumer = Consumer


class App(app.App):
    consumer: Any
    tables: Any

    def __init__(self, settings: Settings, membership: Membership, pipeline: Pipeline, monitor: TopicMonitor) -> None:
        self.settings, self.membership, self.pipeline = settings, membership, pipeline
        self.topic_monitor = monitor  # Faust has a `monitor` of its own
        super().__init__(
            settings.topic_prefix,
            canonical_url=membership.url,
            table_standby_replicas=settings.standby_replicas,
            broker_commit_interval=1.0,
            stream_buffer_maxsize=2,
            stream_wait_empty=False,
            PartitionAssignor=Assignor,
            Table=RowTable,
            TableManager=TableManager,
            loop=asyncio.get_running_loop(),
        )
        topics = pipeline.installation.topics
        deliveries = self.topic(topics.deliveries, schema=app.AsFetched(), acks=False)
        changelog = self.topic(topics.rows, schema=app.AsFetched(), acks=False)
        self.Table("rows", changelog_topic=changelog)

        async def reduce(batches: AsyncIterator[Batch]) -> None:
            async for batch in batches:
                with exit_on_error(pipeline.store.directory):
                    await pipeline.handle(batch.records)
                batch.settled.set()

        self.agent(deliveries, name="reduce")(reduce)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker, self)
