"""Where a subscriber starts in each partition, how far it has got, and committing that."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from aiokafka import ConsumerRebalanceListener, TopicPartition

from fiscalstream.client.group_offsets import GroupOffsets
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import KAFKA_TROUBLE
from fiscalstream.kafka.metadata import TopicInfo

_COMMIT_SECONDS = 5
_log = logging.getLogger("fiscalstream")


class Positions(ConsumerRebalanceListener):  # type: ignore[misc]
    """Commits the records passed to `handled`, never the consumer's own position, which runs one record ahead.

    It outlives a consumer, since a subscription starts another when its topic was deleted.
    """

    def __init__(self, topic: str, group: str | None, marker_topic: str) -> None:
        self._topic, self._group, self._marker_topic = topic, group, marker_topic
        self._info: TopicInfo | None = None
        self._uncommitted: dict[int, int] = {}  # the next offset by partition; with no group, the only copy
        self._latest: dict[int, int] | None = None
        self._has_started = False
        self._rebalances = self._sought_at = self._marked_at = 0

    def use_topic(self, info: TopicInfo, latest: dict[int, int] | None) -> None:
        """`latest` holds the end offsets, if a new subscriber is to start there."""
        if self._info and (self._info.id != info.id or not info.id):
            self._uncommitted.clear()
        self._info, self._latest = info, latest

    def attach(self, consumer: Any) -> None:
        assert self._info
        self._consumer = consumer
        self._stored = GroupOffsets(consumer, self._topic, self._marker_topic) if self._group else None
        self._sought_at = self._marked_at = self._rebalances
        if self._group:
            consumer.subscribe([self._topic], listener=self)
        else:
            consumer.assign([TopicPartition(self._topic, n) for n in range(self._info.partitions)])
            self.on_partitions_assigned(consumer.assignment())

    def handled(self, record: Any) -> None:
        self._uncommitted[record.partition] = record.offset + 1

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        await self.commit()

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        """Nothing is fetched until `seek_assigned` has found the offsets."""
        self._rebalances += 1
        self._keep_only(assigned)
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)  # or aiokafka would look for a committed offset itself

    @property
    def needs_seek(self) -> bool:
        return self._sought_at != self._rebalances

    async def seek_assigned(self) -> None:
        """Finds where to read each assigned partition from, and resumes it. If it raises, call it again."""
        rebalances, assigned = self._rebalances, self._consumer.assignment()
        # Uncommitted offsets win. A caller that blocks for longer than the session is put out of the group
        # before it can commit, and going back to the last commit would give it the same change for ever.
        offsets = await self._stored_or_first_offsets() | self._uncommitted
        if (rebalances, assigned) != (self._rebalances, self._consumer.assignment()):
            return
        for partition in assigned:
            offset = offsets.get(partition.partition, 0)  # a partition that was added since has none
            self._consumer.seek(partition, offset)
            self._uncommitted[partition.partition] = offset  # committing it again also renews its retention
        self._consumer.resume(*assigned)
        self._sought_at, self._has_started, self._latest = rebalances, True, None

    async def _stored_or_first_offsets(self) -> dict[int, int]:
        """First offsets are committed for all partitions at once, so that other members and restarts agree."""
        assert self._info
        committed = await self._stored.fetch(self._info.partitions) if self._stored else {}
        # A commit that was under way while the topic was recreated belongs to the old topic.
        offsets = {n: at.offset for n, at in committed.items() if at.topic_id in ("", self._info.id)}
        missing = [n for n in range(self._info.partitions) if n not in offsets and n not in self._uncommitted]
        if missing:
            is_known = self._has_started or bool(committed) or bool(self._stored and await self._stored.is_marked())
            first = await self._first_offsets(missing, is_known, is_all=not offsets and not self._uncommitted)
            if self._stored:
                await self._stored.commit(first, self._info.id)
            offsets |= first
        if self._stored:
            await self._stored.mark()
        return offsets

    async def _first_offsets(self, partitions: list[int], is_known: bool, is_all: bool) -> dict[int, int]:
        who = f"The group {self._group}" if self._group else "This subscriber"
        if self._latest is not None and not is_known:
            if self._group and any(self._latest.values()):
                _log.warning("%s is new to %s, and skips what is there already (start='latest')", who, self._topic)
            return {n: self._latest.get(n, 0) for n in partitions}
        if is_known and is_all:
            _log.warning("%s has no offsets in %s, as after a rebuild, and reads it from the start", who, self._topic)
        found = await self._consumer.beginning_offsets([TopicPartition(self._topic, n) for n in partitions])
        if expired := sum(found.values()):
            _log.warning("%s starts on %s without %d records that have expired", who, self._topic, expired)
        return {partition.partition: offset for partition, offset in found.items()}

    async def out_of_range(self, partition: TopicPartition, offset: int) -> None:
        """Rereads a partition that was truncated. Raises NeedsOperatorError if unread records are gone."""
        first = (await self._consumer.beginning_offsets([partition]))[partition]
        where = f"partition {partition.partition} of {self._topic}"
        if offset < first:
            reset = f"kafka-consumer-groups.sh --group {self._group} --topic {self._topic}:{partition.partition}"
            go_on = f"run `{reset} --reset-offsets --to-earliest --execute`" if self._group else "start again"
            raise NeedsOperatorError(
                f"offsets {offset} to {first - 1} of {where} expired or were deleted before this subscriber read them: "
                f"rebuild the topic (docs/going-live.md), or {go_on} to go on without them"
            )
        if partition in self._consumer.assignment():
            _log.warning("Offset %d is past the end of %s, so it is read again from the start", offset, where)
            self._consumer.seek(partition, first)
            self._uncommitted[partition.partition] = first

    async def commit(self) -> None:
        """A commit that fails costs only repeats, so it is left for the next one."""
        if not (self._stored and self._info):
            return
        self._keep_only(self._consumer.assignment())
        offsets, sought_at = dict(self._uncommitted), self._sought_at
        with suppress(*KAFKA_TROUBLE):
            async with asyncio.timeout(_COMMIT_SECONDS):
                if offsets:
                    await self._stored.commit(offsets, self._info.id)
                    if not self.needs_seek:  # or `seek_assigned` may have fetched the commit before this one
                        self._uncommitted = {n: at for n, at in self._uncommitted.items() if at != offsets.get(n)}
                if self._marked_at != sought_at:
                    await self._stored.mark()  # again: a member on the other topic may have written at the same time
                    self._marked_at = sought_at

    def _keep_only(self, assigned: set[TopicPartition]) -> None:
        ours = {partition.partition for partition in assigned}
        self._uncommitted = {n: offset for n, offset in self._uncommitted.items() if n in ours}
