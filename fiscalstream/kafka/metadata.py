"""Asking Kafka for a topic's id, which tells a recreated topic from the one that had its name before."""

from collections.abc import Collection
from typing import Any, NamedTuple

from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import (
    Boolean,
    CompactArray,
    CompactString,
    Int16,
    Int32,
    Int64,
    Schema,
    TaggedFields,
    UnsignedVarInt32,
)


class TopicInfo(NamedTuple):
    id: str  # empty where the broker has no topic ids, as before Kafka 2.8
    partitions: int


async def topic_ids(consumer: Any, topics: Collection[str], broker: int | None = None) -> dict[str, str]:
    """The id of each of the topics that exists."""
    found = [await describe_topic(consumer._client, topic, broker) for topic in topics]
    return {topic: info.id for topic, info in zip(topics, found, strict=True) if info}


async def describe_topic(client: Any, topic: str, broker: int | None = None) -> TopicInfo | None:
    """Asks a broker of an AIOKafkaClient, by default any. None if there is no such topic; it creates none."""
    try:
        # On a connection of its own: a consumer's usual one is held up by each fetch that waits for records.
        node = client.get_random_node() if broker is None else broker
        answer = await client.send(node, _Metadata(topic), group="metadata")
    except errors.NodeNotReadyError:
        client.force_metadata_update()  # that broker may have left the cluster
        raise
    if isinstance(answer, _MetadataResponseV10):
        error_code, halves, partitions = answer.error_code, (answer.id_high, answer.id_low), answer.partitions - 1
    else:
        ((error_code, *_, listed),) = answer.topics
        halves, partitions = (0, 0), len(listed)
    if error_code == errors.UnknownTopicOrPartitionError.errno:
        return None
    if error_code:
        raise errors.for_code(error_code)(topic)
    return TopicInfo(b"".join(map(Int64.encode, halves)).hex() if any(halves) else "", partitions)


# Version 10 of Kafka's Metadata request is the first with topic ids, and aiokafka stops at 5.
_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_ID = ("id_high", Int64), ("id_low", Int64)


class _MetadataResponseV10(Response):  # type: ignore[misc]
    """The answer about one topic, without its partitions.

    A worker asks in each batch, and decoding the partitions would take most of the time.
    """

    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", UnsignedVarInt32),  # an array's length is written as one more than it is
        ("error_code", Int16),
        ("topic", _TEXT),
        *_ID,
        ("is_internal", Boolean),
        ("partitions", UnsignedVarInt32),
    )


class _MetadataRequestV10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _MetadataResponseV10, True
    SCHEMA = Schema(
        ("topics", CompactArray(*_ID, ("topic", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        _TAGS,
    )


class _Metadata(Request[MetadataRequest_v4 | _MetadataRequestV10]):  # type: ignore[misc]
    """aiokafka picks the later of the two versions that the broker knows."""

    API_KEY = 3

    def __init__(self, topic: str) -> None:
        self._topic = topic

    def build(self, version: Any) -> Any:
        if version is MetadataRequest_v4:
            return version([self._topic], False)
        return version([(0, 0, self._topic, {})], False, False, False, {})
