"""What a subscriber's group stores in Kafka. docs/subscribing.md describes the format.

It sends its own requests, since aiokafka's commit takes no retention and only assigned partitions.
"""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

RETENTION_MS = 100 * 365 * 24 * 3600 * 1000  # in place of the broker's offsets.retention.minutes
_NO_OFFSET = -1
_TOPIC_ID, _HAS_READ = "topic-id=", "has-read="
_log = logging.getLogger("fiscalstream")


class Committed(NamedTuple):
    offset: int
    topic_id: str  # empty in a commit by another tool, such as an administrator's reset


class GroupOffsets:
    """A group's offsets in one topic. The consumer must be a member of the group. Methods raise aiokafka's errors.

    Kafka drops the offsets in a topic that is deleted, after which the group would look new. So the group
    also keeps a marker, with the topics that it has read, as a commit on the installation topic.
    """

    def __init__(self, consumer: Any, topic: str, marker_topic: str) -> None:
        self._coordinator, self._topic, self._marker_topic = consumer._coordinator, topic, marker_topic
        self._may_mark = True

    async def fetch(self, partitions: int) -> dict[int, Committed]:
        return {
            partition: Committed(offset, _after(_TOPIC_ID, metadata))
            for partition, offset, metadata in await self._fetch(self._topic, partitions)
            if offset != _NO_OFFSET
        }

    async def commit(self, offsets: Mapping[int, int], topic_id: str) -> None:
        await self._commit(self._topic, [(n, offset, _TOPIC_ID + topic_id) for n, offset in offsets.items()])

    async def is_marked(self) -> bool:
        return self._topic in await self._marked_topics()

    async def mark(self) -> None:
        topics = await self._marked_topics()
        if self._may_mark and self._topic not in topics:
            try:
                marker = _HAS_READ + ",".join(sorted([*topics, self._topic]))
                await self._commit(self._marker_topic, [(0, _NO_OFFSET, marker)])
            except (errors.TopicAuthorizationFailedError, errors.UnknownTopicOrPartitionError):
                self._may_mark = False
                _log.warning(
                    "The group %s cannot record that it has read %s, so it would count as new if that topic "
                    "were rebuilt: allow this user Read on %s",
                    *(self._coordinator.group_id, self._topic, self._marker_topic),
                )

    async def _marked_topics(self) -> list[str]:
        try:
            found = await self._fetch(self._marker_topic, 1)
        except (errors.TopicAuthorizationFailedError, errors.UnknownTopicOrPartitionError):
            return []  # `mark` reports it
        return [topic for _, _, metadata in found for topic in _after(_HAS_READ, metadata).split(",") if topic]

    async def _fetch(self, topic: str, partitions: int) -> list[tuple[int, int, str | None]]:
        request = OffsetFetchRequest(self._coordinator.group_id, [(topic, list(range(partitions)))])
        answer = await self._coordinator._send_req(request)
        found = [entry for _, entries in answer.topics for entry in entries]
        _raise_first([answer.error_code, *(code for *_, code in found)])
        return [entry[:3] for entry in found]

    async def _commit(self, topic: str, entries: list[tuple[int, int, str]]) -> None:
        member = self._coordinator
        request = OffsetCommitRequest(
            member.group_id, member.generation, member.member_id, RETENTION_MS, [(topic, entries)]
        )
        answer = await member._send_req(request)
        _raise_first([code for _, partitions in answer.topics for _, code in partitions])


def _after(prefix: str, metadata: str | None) -> str:
    return metadata.removeprefix(prefix) if metadata and metadata.startswith(prefix) else ""


def _raise_first(codes: list[int]) -> None:
    for code in filter(None, codes):
        raise errors.for_code(code)()
