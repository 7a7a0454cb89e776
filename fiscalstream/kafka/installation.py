"""Creating and checking the topics, and the installation record: their format, id and partition count."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager
from typing import Any, NamedTuple

import orjson
from aiokafka import TopicPartition, errors
from aiokafka.admin import NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from fiscalstream import limits
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import acls
from fiscalstream.kafka.connection import KAFKA_TROUBLE, Admin, client_options, probe, reading
from fiscalstream.kafka.installation_records import later_records
from fiscalstream.kafka.sender import Sender
from fiscalstream.kafka.topics import Existing, Topics, without_refused
from fiscalstream.kafka.version_steps import VersionStep, steps_in
from fiscalstream.logs import describe, log
from fiscalstream.retries import retry
from fiscalstream.settings import PREFIX, Settings

FORMAT = 1
# Of an installation that `restore` made. An earlier release, which would ignore the version step, refuses it.
RESTORED_FORMAT = 2
_TIMEOUT_SECONDS = 10
_NEW_TOPICS_SECONDS = 30
_REFUSED_SETTINGS = (errors.PolicyViolationError.errno, errors.InvalidConfigurationError.errno)
_ASK_ADMINISTRATOR = "`fiscalstream topics` prints what an administrator must create and allow"
_FORBIDDEN = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
    errors.PolicyViolationError,
)


class Installation(NamedTuple):
    id: str
    partitions: int
    topics: Topics
    steps: tuple[VersionStep, ...] = ()  # one for each restore

    @property
    def history_id(self) -> str:
        """Unlike `id`, it changes with each restore, after which the same offsets may hold other records."""
        return f"{self.id} {self.steps[-1].restore}" if self.steps else self.id


class UnfinishedRestoreError(NeedsOperatorError):
    def __init__(self, message: str, first_record: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.first_record = first_record


async def prepare(settings: Settings, needed: Collection[str] | None = None) -> Installation:
    """Sets a new installation up, or checks the `needed` topics (by default all) of an existing one.

    Safe to run from many processes at once. Raises TryAgainError while Kafka is away, and
    NeedsOperatorError where it refuses us or a topic would lose data. A caller that needs all
    topics must have a worker's ACLs. One that gives `needed` must have an ingress's.
    """
    topics, role = Topics.under(settings.topic_prefix), acls.Role.INGRESS if needed else acls.Role.WORKER
    async with administering(settings) as admin:
        existing = await describe_existing(admin, topics)
        acls.require(role, topics, existing)
        installation = await find(settings, existing)
        if installation is None:
            if topics.installation in existing and "Write" in existing[topics.installation].denied:
                raise TryAgainError("no worker has set the installation up yet, which this user may not do: start one")
            await create_missing(admin, settings, existing, partitions_to_be(settings, existing))
            installation, existing = await _when_ready(admin, settings)
        _check(topics, needed or topics, existing, installation.partitions)
        return installation


async def _when_ready(admin: Any, settings: Settings) -> tuple[Installation, dict[str, Existing]]:
    """Records the installation once the new topics can be used, which is a moment after Kafka has created them."""
    topics = Topics.under(settings.topic_prefix)

    async def attempt() -> tuple[Installation, dict[str, Existing]]:
        existing = await describe_existing(admin, topics)
        if len(existing) < len(topics):
            raise TryAgainError("the new topics are not visible yet")
        _check(topics, topics, existing, partitions_to_be(settings, existing))
        return await _record_installation(settings, existing), existing

    transient = (TryAgainError, *KAFKA_TROUBLE)
    return await retry(attempt, on=transient, unless=_FORBIDDEN, every=0.1, within=_NEW_TOPICS_SECONDS)


@asynccontextmanager
async def administering(settings: Settings) -> AsyncIterator[Any]:
    """An admin client. Kafka's errors inside the block are raised as FiscalstreamErrors."""
    await probe(settings)
    admin = Admin(request_timeout_ms=_TIMEOUT_SECONDS * 1000, **client_options(settings))
    try:
        await admin.start()
        if not (await admin.describe_cluster())["brokers"]:
            raise TryAgainError("Kafka is still starting")
        yield admin
    except _FORBIDDEN as error:
        raise NeedsOperatorError(f"Kafka does not allow us this ({error}): {_ASK_ADMINISTRATOR}") from None
    except errors.NodeNotReadyError:
        addresses = ", ".join(sorted(f"{broker.host}:{broker.port}" for broker in admin._client.cluster.brokers()))
        raise TryAgainError(
            f"Kafka sends us on to {addresses}, where a broker does not answer: "
            "if that lasts, check the brokers' advertised.listeners"
        ) from None
    except KAFKA_TROUBLE as error:
        raise TryAgainError(f"Kafka is not ready: {describe(error)}") from None
    finally:
        await admin.close()


async def describe_existing(admin: Any, topics: Topics) -> dict[str, Existing]:
    """Those of the topics that exist. Raises NeedsOperatorError for one that this user may not look at."""
    listed, existing = {}, {}
    for topic in await acls.metadata_with_denials(admin, topics):
        name, code = topic["topic"], topic["error_code"]
        if code == errors.TopicAuthorizationFailedError.errno:
            raise NeedsOperatorError(acls.refusal("Describe", name))
        if code != errors.UnknownTopicOrPartitionError.errno:
            listed[name] = topic
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in listed]
    for answer in await admin.describe_configs(resources):
        for code, _, _, name, entries in answer.resources:
            partitions, denied = listed[name]["partitions"], listed[name]["denied"]
            if code == errors.TopicAuthorizationFailedError.errno:
                raise NeedsOperatorError(acls.refusal("DescribeConfigs", name))
            if code or not partitions:
                raise (errors.for_code(code) if code else errors.LeaderNotAvailableError)(name)
            config = {entry[0]: entry[1] for entry in entries}
            existing[name] = Existing(len(partitions), len(partitions[0]["replicas"]), config, denied)
    return existing


async def find(settings: Settings, existing: dict[str, Existing]) -> Installation | None:
    """The installation under the settings' prefix, or None where nothing has been set up yet."""
    topics = Topics.under(settings.topic_prefix)
    async with reading(settings, request_timeout_ms=_TIMEOUT_SECONDS * 1000, fetch_max_wait_ms=10) as reader:
        for name in (topics.deliveries, topics.rows):
            # Check the data topic first. Nothing writes to it before the installation record exists, so a
            # record that is missing after that was lost, and is not just being written by another process.
            in_use = await _has_records(reader, name, existing)
            if await _has_records(reader, topics.installation, existing):
                return await _read(reader, topics)
            if in_use:
                raise NeedsOperatorError(
                    f"{name} holds records but {topics.installation} is empty or gone: "
                    f"restore that topic, or start anew under another {PREFIX}TOPIC_PREFIX"
                )
    return None


async def _has_records(reader: Any, topic: str, existing: dict[str, Existing]) -> bool:
    if topic not in existing:
        return False
    ends = await reader.end_offsets([TopicPartition(topic, n) for n in range(existing[topic].partitions)])
    return any(ends.values())


async def _read(reader: Any, topics: Topics) -> Installation:
    first = TopicPartition(topics.installation, 0)
    if (await reader.beginning_offsets([first]))[first] != 0:
        raise NeedsOperatorError(f"{topics.installation} has lost its first record: restore that topic")
    reader.assign([first])
    reader.seek(first, 0)
    records = await reader.getmany(timeout_ms=_TIMEOUT_SECONDS * 1000, max_records=1)
    if not records:
        raise TryAgainError(f"{topics.installation} cannot be read yet")
    async with asyncio.timeout(_TIMEOUT_SECONDS):
        later = await later_records(reader, topics.installation)
    try:
        facts, steps = orjson.loads(records[first][0].value), steps_in(later)
        if facts["format"] not in (FORMAT, RESTORED_FORMAT):
            raise NeedsOperatorError(
                f"{topics.installation} has format {facts['format']} and this release knows {RESTORED_FORMAT}: upgrade"
            )
        if facts["format"] == RESTORED_FORMAT and facts["restore"] not in [step.restore for step in steps]:
            raise UnfinishedRestoreError(
                f"the restore of {topics.installation} and its topics has not finished: "
                "wait for `fiscalstream restore`, or run it again",
                facts,
            )
        return Installation(facts["installation"], facts["partitions"], topics, steps)
    except (ValueError, TypeError, KeyError):
        raise NeedsOperatorError(
            f"{topics.installation} was not written by Fiscalstream: choose another {PREFIX}TOPIC_PREFIX"
        ) from None


async def _record_installation(settings: Settings, existing: dict[str, Existing]) -> Installation:
    """Writes the installation record. If several processes write one at once, the record at offset 0 counts."""
    topics, name = Topics.under(settings.topic_prefix), uuid.uuid4().hex
    partitions = partitions_to_be(settings, existing)
    facts = orjson.dumps({"format": FORMAT, "partitions": partitions, "installation": name})
    async with aclosing(await Sender.connect(settings, _TIMEOUT_SECONDS)) as sender:
        await sender.send([(topics.installation, 0, name.encode(), facts, [])])
    installation = await find(settings, existing)
    if installation is None:
        raise TryAgainError(f"{topics.installation} cannot be read yet")
    return installation


def partitions_to_be(settings: Settings, existing: dict[str, Existing]) -> int:
    """The partition count that a new installation gets. An existing deliveries topic overrides the setting."""
    deliveries = existing.get(Topics.under(settings.topic_prefix).deliveries)
    return min(deliveries.partitions, limits.PARTITIONS) if deliveries else settings.partitions


def replicas_to_be(settings: Settings, brokers: int) -> int:
    return settings.replication_factor or min(3, brokers)


async def create_missing(admin: Any, settings: Settings, existing: dict[str, Existing], partitions: int) -> None:
    topics = Topics.under(settings.topic_prefix)
    replicas = replicas_to_be(settings, len((await admin.describe_cluster())["brokers"]))
    missing = {name: topics.config(name, replicas) for name in topics if name not in existing}
    while missing:
        new = [
            NewTopic(name, topics.partitions_needed(name, partitions), replicas, None, missing[name])
            for name in missing
        ]
        missing = _to_ask_again((await admin.create_topics(new)).topic_errors, missing, replicas)


def _to_ask_again(answers: list[Any], asked: dict[str, dict[str, str]], replicas: int) -> dict[str, dict[str, str]]:
    """The topics that the broker may yet create with fewer settings. Raises for any other failure."""
    again = {}
    for name, code, message in answers:
        if code in _REFUSED_SETTINGS:
            said = " ".join((message or "no reason given").split())
            again[name] = without_refused(asked[name], said)
            if again[name] == asked[name]:
                raise NeedsOperatorError(f"Kafka refuses to create {name} ({said}): {_ASK_ADMINISTRATOR}")
            left_out = sorted(asked[name].keys() - again[name].keys())
            log.warning("Kafka refused a topic's settings: asking with fewer", topic=name, said=said, left_out=left_out)
            continue
        if code == errors.InvalidReplicationFactorError.errno:
            raise TryAgainError(f"{name} needs {replicas} brokers: start them, or lower {PREFIX}REPLICATION_FACTOR")
        if issubclass(errors.for_code(code), _FORBIDDEN):
            raise NeedsOperatorError(f"{name} does not exist and Kafka does not let us create it: {_ASK_ADMINISTRATOR}")
        if code and code != errors.TopicAlreadyExistsError.errno:
            raise errors.for_code(code)(f"creating {name}")
    return again


def faults_of(topics: Topics, name: str, existing: dict[str, Existing], partitions: int) -> list[str]:
    if name not in existing:
        return [f"{name} is gone, and an empty one would hide the loss: restore or rebuild it (docs/going-live.md)"]
    return list(topics.faults(name, existing[name], partitions))


def _check(topics: Topics, names: Collection[str], existing: dict[str, Existing], partitions: int) -> None:
    for name in names:
        for fault in faults_of(topics, name, existing, partitions):
            raise NeedsOperatorError(fault)
