"""Notices what happens to the topics while a worker runs."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from aiokafka import TopicPartition

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import KAFKA_TROUBLE, reading
from fiscalstream.kafka.installation import Installation, administering, describe_existing, faults_of, find
from fiscalstream.kafka.losses import Losses, find_losses, partitions_in_use
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.logs import RateLimitedLog, log
from fiscalstream.settings import Settings
from streams.processor import checkpoint
from streams.processor.pipeline import Pipeline
from streams.runtime.membership import Membership
from streams.runtime.metrics import Metrics

_EVERY_SECONDS = 30
_ASK_SECONDS = 10


class TopicMonitor:
    def __init__(
        self, settings: Settings, pipeline: Pipeline, reader: Any, membership: Membership, metrics: Metrics
    ) -> None:
        """`reader` is a consumer that fetches nothing, so that no question waits behind a long poll."""
        self._settings, self._pipeline, self._reader = settings, pipeline, reader
        self._membership, self._metrics = membership, metrics
        self._installation: Installation = pipeline.installation
        self._log = RateLimitedLog(600)

    async def starts(self, tps: Sequence[TopicPartition]) -> dict[tuple[str, int], int]:
        async with asyncio.timeout(_ASK_SECONDS):
            return dict(await self._reader.beginning_offsets(tps))

    async def ends(self, tps: Sequence[TopicPartition]) -> dict[tuple[str, int], int]:
        async with asyncio.timeout(_ASK_SECONDS):
            return dict(await self._reader.end_offsets(tps))

    async def losses(self, partitions: Collection[int]) -> Losses:
        """What the pipeline must know to open these partitions."""
        topics = self._installation.topics
        async with reading(self._settings, fetch_max_wait_ms=10) as reader:
            wanted = dict.fromkeys((topics.deliveries, topics.rows), partitions)
            return await find_losses(reader, self._installation, wanted)

    async def follows_on(self, fetched: Mapping[int, Sequence[Any]]) -> bool:
        """Whether the pipeline may take these deliveries. If not, their partitions must be opened again.

        Raises NeedsOperatorError if the topic has been recreated. A fetch names it by name alone, so once
        the new topic has grown past the worker's position, the offsets show nothing amiss.
        """
        topic, points = self._installation.topics.deliveries, self._pipeline.checkpoints
        jumped = [n for n, records in fetched.items() if records[0].offset > points[n].expected]
        # The broker that has just given the records knows at least as much as they do.
        leader = self._reader._client.cluster.leader_for_partition(TopicPartition(topic, next(iter(fetched))))
        try:
            async with asyncio.timeout(_ASK_SECONDS):
                ids = await topic_ids(self._reader, [topic], None if leader == -1 else leader)
                starts = await self.starts([TopicPartition(topic, n) for n in jumped]) if jumped else {}
        except KAFKA_TROUBLE:
            self._reader._client.force_metadata_update()
            return False
        return topic in ids and self._is_unchanged(Losses(starts, ids), fetched)

    async def watch(self) -> None:
        """Reports each fault that `doctor` would. The worker goes on, since stopping would fix none of them."""
        reported: list[str] = []
        while True:
            with suppress(TryAgainError):  # with Kafka away, the last findings stand
                opened = dict(self._pipeline.checkpoints)
                faults, losses = await self._inspect_topics()
                self._metrics.topic_faults.set(len(faults))
                for fault in faults:
                    if fault not in reported:
                        log.error("A topic has a fault", fault=fault)
                if faults:
                    self._log.warn("The topics need an operator: see `fiscalstream doctor`", faults=len(faults))
                elif reported:
                    log.info("The topics have no fault any more")
                reported = faults
                # A partition that was opened meanwhile was checked against newer findings than these.
                still_open = [n for n, point in self._pipeline.checkpoints.items() if opened.get(n) is point]
                if not self._is_unchanged(losses, still_open):
                    self._membership.suspend()
            await asyncio.sleep(_EVERY_SECONDS)

    async def _inspect_topics(self) -> tuple[list[str], Losses]:
        installation, topics = self._installation, self._installation.topics
        faults: list[str] = []
        losses = Losses()
        try:
            async with administering(self._settings) as admin:
                existing = await describe_existing(admin, topics)
                for name in topics:
                    faults += faults_of(topics, name, existing, installation.partitions)
                if topics.installation in existing and await find(self._settings, existing):
                    async with reading(self._settings, fetch_max_wait_ms=10) as reader:
                        losses = await find_losses(reader, installation, partitions_in_use(installation, existing))
        except NeedsOperatorError as error:
            faults.append(str(error))
        return [*faults, *losses.faults(topics)], losses

    def _is_unchanged(self, now: Losses, partitions: Collection[int]) -> bool:
        """False where deliveries have expired ahead of the worker. Opening the partition decides what that cost."""
        topic = self._installation.topics.deliveries
        points = {n: self._pipeline.checkpoints[n] for n in partitions}
        for n, point in points.items():
            if point.is_of_another_topic(now.topic_ids.get(topic, "")):
                raise checkpoint.recreated(f"{topic} is not the topic whose partition {n} this worker was reading")
        return all(now.starts.get((topic, n), 0) <= point.expected for n, point in points.items())
