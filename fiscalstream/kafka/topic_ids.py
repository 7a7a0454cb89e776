"""Asking for topics' ids. A topic that is deleted and created again keeps its name and gets a new id."""

from collections.abc import Iterable
from typing import Any

from aiokafka import errors
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema, TaggedFields


async def topic_ids(consumer: Any, names: Iterable[str], broker: int | None = None) -> dict[str, str]:
    """The id of each of the topics that exists. It is empty where the broker has none, as before Kafka 2.8."""
    client, names = consumer._client, list(names)
    try:
        answer = await client.send(client.get_random_node() if broker is None else broker, _Metadata(names))
    except NotImplementedError:  # aiokafka's word for a request that the broker is too old for
        return dict.fromkeys(names, "")
    ids = {}
    for code, name, halves, *_ in answer.topics:
        if not code:
            ids[name] = b"".join(map(Int64.encode, halves)).hex() if any(halves) else ""
        elif code != errors.UnknownTopicOrPartitionError.errno:
            raise errors.for_code(code)(name)
    return ids


# Version 10 of Kafka's Metadata request is the first with ids, and aiokafka stops at 5.
_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_UUID = Schema(("high", Int64), ("low", Int64))
_PARTITIONS = CompactArray(
    ("error_code", Int16),
    *[(name, Int32) for name in ("partition", "leader", "leader_epoch")],
    *[(name, CompactArray(Int32)) for name in ("replicas", "isr", "offline_replicas")],
    _TAGS,
)
_TOPICS = CompactArray(
    ("error_code", Int16),
    ("topic", _TEXT),
    ("topic_id", _UUID),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", Int32),
    _TAGS,
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
        _TAGS,
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _Answer, True
    SCHEMA = Schema(
        ("topics", CompactArray(("topic_id", _UUID), ("topic", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
        _TAGS,
    )


class _Metadata(Request[_Question]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, _: object) -> _Question:
        return _Question([((0, 0), name, {}) for name in self._topics], False, False, False, {})
