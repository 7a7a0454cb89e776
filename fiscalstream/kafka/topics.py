"""The topics, the settings that they need, and what is wrong with one that exists."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from murmurhash2 import murmurhash2

_KAFKA_SEED = 0x9747B28C
_LEAST_MESSAGE_BYTES = 1_000_000
# Settings for which a broker's own default may do. `Topics.faults` checks the result.
_OPTIONAL = (
    "cleanup.policy",
    "retention.bytes",
    "max.message.bytes",
    "min.insync.replicas",
    "unclean.leader.election.enable",
    "message.timestamp.type",
)


class Topics(NamedTuple):
    deliveries: str
    status: str
    notices: str
    dead_letters: str
    rows: str  # internal: the table's changelog
    installation: str  # internal: the installation record, at offset 0

    @classmethod
    def under(cls, prefix: str) -> "Topics":
        return cls(*(f"{prefix}.{name.replace('_', '-')}" for name in cls._fields))

    def partitions_needed(self, topic: str, permanent: int) -> int:
        return 1 if topic == self.installation else permanent

    def config(self, topic: str, replicas: int) -> dict[str, str]:
        """The settings with which a topic is created."""
        config = {
            "cleanup.policy": "delete",
            "retention.ms": "-1",
            "retention.bytes": "-1",
            "max.message.bytes": "1048588",
            "min.insync.replicas": "2" if replicas >= 3 else "1",
            "unclean.leader.election.enable": "false",
        }
        return config | ({"message.timestamp.type": "LogAppendTime"} if topic == self.deliveries else {})

    def faults(self, topic: str, found: "Existing", permanent: int) -> Iterator[str]:
        """Each way in which an existing topic would lose data, with its fix."""
        config, needed = found.config, self.partitions_needed(topic, permanent)
        if found.partitions < needed:
            yield f"{topic} has {found.partitions} partitions and needs {needed}: add partitions to it"
        policy = config["cleanup.policy"]
        # Compaction is harmless on those two: their records each have their own key, or repeat exactly.
        if "compact" in policy and topic not in (self.notices, self.installation):
            yield f"{topic} is compacted, which drops records: set its cleanup.policy=delete"
        for name in ("retention.ms", "retention.bytes"):
            if "delete" in policy and int(config[name]) >= 0:
                yield f"{topic} has {name}={config[name]}, so its records expire: set its {name}=-1"
        if int(config["max.message.bytes"]) < _LEAST_MESSAGE_BYTES:
            yield f"{topic} refuses large records: set its max.message.bytes={_LEAST_MESSAGE_BYTES} or more"
        # Redpanda reports neither of these two: it always writes to a majority, and elects from one.
        if found.replicas >= 3 and int(config.get("min.insync.replicas") or 2) < 2:
            yield f"{topic} confirms records that only one broker holds: set its min.insync.replicas=2"
        if config.get("unclean.leader.election.enable") == "true":
            yield f"{topic} may elect a leader that lacks records: set its unclean.leader.election.enable=false"


class Existing(NamedTuple):
    partitions: int
    replicas: int
    config: Mapping[str, str]
    denied: frozenset[str] = frozenset()  # operations that this user may not do on it


def without_refused(config: Mapping[str, str], message: str) -> dict[str, str]:
    """`config` without the optional settings that the broker's refusal names, or without all if it names none."""
    refused = [name for name in config if name in message] or _OPTIONAL
    return {name: value for name, value in config.items() if name not in refused or name not in _OPTIONAL}


def partition_for(key: bytes, partitions: int) -> int:
    """Where Kafka's Java client would put the key."""
    return int(murmurhash2(key, _KAFKA_SEED) & 0x7FFFFFFF) % partitions


def archiver_group(prefix: str) -> str:
    return f"{prefix}.archiver"
