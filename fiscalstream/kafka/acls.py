"""What each role must be allowed in Kafka, and asking a broker what it does allow."""

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.topics import Existing, Topics, archiver_group

# By their names in kafka-acls.sh, with their numbers in the protocol.
OPERATIONS = {"Read": 3, "Write": 4, "Describe": 8, "DescribeConfigs": 10, "AlterConfigs": 11}


class Role(StrEnum):
    INGRESS = "ingress"
    WORKER = "worker"
    ARCHIVER = "archiver"
    SUBSCRIBER = "subscriber"
    OPERATOR = "operator"  # the commands
    BACKUP = "backup"
    RESTORE = "restore"


# An ingress, a worker or a command may be the first to start, and then checks every topic.
_CHECKS = {"Describe": Topics._fields, "DescribeConfigs": Topics._fields}
_TOPICS_OF: dict[Role, dict[str, tuple[str, ...]]] = {
    # Whoever may write to the installation topic can make a token, and an ingress faces the internet.
    Role.INGRESS: {"Read": ("installation",), "Write": ("deliveries",), **_CHECKS},
    Role.WORKER: {"Read": ("deliveries", "status", "rows", "installation"), "Write": Topics._fields, **_CHECKS},
    Role.ARCHIVER: {"Read": ("status", "installation"), "Write": ("deliveries",), **_CHECKS},
    Role.SUBSCRIBER: {"Read": ("status", "notices", "installation")},  # its group commits a marker on installation
    Role.OPERATOR: {
        "Read": ("deliveries", "status", "notices", "installation"),
        "Write": ("deliveries", "installation"),
        **_CHECKS,
    },
    Role.BACKUP: {"Read": Topics._fields, **_CHECKS},
    # Committing a group's offsets takes Read. The records keep their times, so deliveries must not stamp them.
    Role.RESTORE: {"Read": Topics._fields, "Write": Topics._fields, "AlterConfigs": ("deliveries",), **_CHECKS},
}


class Grant(NamedTuple):
    operation: str
    resource: Literal["topic", "group"]
    name: str


def topic_grants(role: Role, topics: Topics) -> Iterator[Grant]:
    for operation, fields in _TOPICS_OF[role].items():
        for field in fields:
            yield Grant(operation, "topic", getattr(topics, field))


def grants(role: Role, prefix: str, subscriber_group: str) -> list[Grant]:
    """All that the role needs once the topics exist."""
    archivers = archiver_group(prefix)
    on_groups = {
        Role.WORKER: [Grant("Read", "group", prefix)],
        Role.SUBSCRIBER: [Grant("Read", "group", subscriber_group)],
        Role.ARCHIVER: [Grant("Read", "group", archivers)],
        # A replay waits for the workers' commits, and `doctor` looks for an archiver.
        Role.OPERATOR: [Grant("Describe", "group", name) for name in (prefix, archivers)],
        Role.BACKUP: [Grant("Describe", "group", name) for name in (prefix, archivers, subscriber_group)],
        Role.RESTORE: [Grant("Read", "group", name) for name in (prefix, archivers, subscriber_group)],
    }
    return [*topic_grants(role, Topics.under(prefix)), *on_groups.get(role, ())]


def require(role: Role, topics: Topics, existing: Mapping[str, Existing]) -> None:
    """Raises NeedsOperatorError if this user lacks one of the role's ACLs on a topic that exists."""
    for operation, _, name in topic_grants(role, topics):
        if name in existing and operation in existing[name].denied:
            raise NeedsOperatorError(refusal(operation, name))


def refusal(operation: str, topic: str) -> str:
    return f"Kafka does not allow this user {operation} on {topic}: `fiscalstream topics` prints the ACLs to add"


async def metadata_with_denials(admin: Any, topics: Topics) -> list[dict[str, Any]]:
    """Each topic's metadata, with the operations that this user is `denied`. It creates no topic.

    Without it, a missing Write would show only when the first delivery is refused.
    """
    answer = await admin._send_request(_Metadata(list(topics)))
    described: list[dict[str, Any]] = answer.to_object()["topics"]
    for topic in described:
        bits = topic["authorized_operations"]  # negative where the broker does not say
        topic["denied"] = frozenset(name for name, bit in OPERATIONS.items() if bits >= 0 and not bits >> bit & 1)
    return described


# Version 8 of Kafka's Metadata request (Kafka 2.3) is the first with authorized operations, and aiokafka stops at 5.
_TEXT = String("utf-8")
_PARTITIONS = Array(
    ("error_code", Int16),
    *[(name, Int32) for name in ("partition", "leader", "leader_epoch")],
    *[(name, Array(Int32)) for name in ("replicas", "isr", "offline_replicas")],
)
_TOPICS = Array(
    ("error_code", Int16),
    ("topic", _TEXT),
    ("is_internal", Boolean),
    ("partitions", _PARTITIONS),
    ("authorized_operations", Int32),
)


class _MetadataResponseV8(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 8
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("cluster_authorized_operations", Int32),
    )


class _MetadataRequestV8(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 8, _MetadataResponseV8
    SCHEMA = Schema(
        ("topics", Array(_TEXT)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_authorized_operations", Boolean),
        ("include_topic_authorized_operations", Boolean),
    )


class _Metadata(Request[_MetadataRequestV8]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: list[str]) -> None:
        self._topics = topics

    def build(self, _: object) -> _MetadataRequestV8:
        return _MetadataRequestV8(self._topics, False, False, True)
