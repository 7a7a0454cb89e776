"""The Faust app: one agent on the deliveries topic, and one table of rows."""

import asyncio
from collections.abc import AsyncIterator

from fiscalstream.settings import Settings
from streams.processor.pipeline import Pipeline
from streams.runtime.consumer import Batch
from streams.runtime.fatal import exit_on_error
from streams.runtime.membership import Membership
from streams.runtime.topic_monitor import TopicMonitor
from streams.runtime.workarounds.app import App, AsFetched


def build(settings: Settings, membership: Membership, pipeline: Pipeline, monitor: TopicMonitor) -> App:
    app = App(settings, membership, pipeline, monitor, loop=asyncio.get_running_loop())
    topics = pipeline.installation.topics
    deliveries = app.topic(topics.deliveries, schema=AsFetched(), acks=False)
    changelog = app.topic(topics.rows, schema=AsFetched(), acks=False)
    app.Table("rows", changelog_topic=changelog, recovery_buffer_size=1)

    async def reduce(batches: AsyncIterator[Batch]) -> None:
        async for batch in batches:
            with exit_on_error(pipeline.store.directory):
                await pipeline.handle(batch.records)
            batch.settled.set()

    app.agent(deliveries, name="reduce")(reduce)
    return app
