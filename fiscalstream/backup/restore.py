"""Filling empty topics from a backup.

    1. Verify the whole backup.
    2. Create the topics, and write the installation's first record. It names this restore, so no service starts.
    3. Write each partition's records at their old offsets, and commit the groups' offsets.
    4. Write the tokens. Then the accepted losses and the version step, in one batch. The step lets services start.

A second run goes on from where each partition ends. Writes are idempotent, under a producer id that the first
record holds and with offsets as sequence numbers. So neither a retry nor a second run beside the first can put a
record at another offset.
"""

import uuid
from collections.abc import Callable, Iterable
from contextlib import aclosing, suppress
from typing import Any, NamedTuple

import orjson
from aiokafka import TopicPartition, errors
from aiokafka.admin import RecordsToDelete

from fiscalstream.backup import groups
from fiscalstream.backup.concurrency import in_parallel
from fiscalstream.backup.manifest import Commit, Manifest, Partition
from fiscalstream.backup.mask import Mask, rewrites_of
from fiscalstream.backup.rebatch import Rebatcher, Rewrite
from fiscalstream.backup.repository import Backup, OnProgress, Repository
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import acls, batches, timestamp_type
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import (
    RESTORED_FORMAT,
    UnfinishedRestoreError,
    administering,
    create_missing,
    describe_existing,
    faults_of,
    find,
)
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.raw_client import RawClient, retried
from fiscalstream.kafka.sender import NO_HEADERS, Sender
from fiscalstream.kafka.topics import Existing, Topics
from fiscalstream.kafka.version_steps import VersionStep, next_step
from fiscalstream.settings import PREFIX, Settings

_SEND_SECONDS = 60
_OF_TOKENS = {"token", "revoked", "signed_out"}  # the fields that mark such records of the installation topic
_OR_START_ANEW = "delete its six topics, and restore again"


class Restored(NamedTuple):
    backup: Backup
    step: VersionStep
    groups_left_out: list[str]  # subscribers that were running, or whose offsets this user may not commit


async def restore(
    settings: Settings,
    repository: Repository,
    on_progress: OnProgress,
    *,
    name: str | None = None,
    above: int = 0,
    new_mask: Callable[[int], Mask] | None = None,
) -> Restored:
    """By default the newest backup, or the one that an interrupted restore began with.

    With `new_mask`, which is given the partition count, e-mail addresses are masked.
    """
    topics = Topics.under(settings.topic_prefix)
    async with administering(settings) as admin, reading(settings, fetch_max_wait_ms=10) as reader:
        begun = await _begun_restore(settings, admin, reader)
        await groups.require_no_workers(admin, settings.topic_prefix)
        if begun and (name not in (None, begun["backup"]) or begun["backup"] not in await repository.names()):
            raise NeedsOperatorError(
                f"{settings.topic_prefix} holds part of the backup {begun['backup']}: restore that one, "
                f"or {_OR_START_ANEW}"
            )
        if begun and begun.get("masked", False) != bool(new_mask):
            began, turn = ("without", "off") if new_mask else ("with", "on")
            raise NeedsOperatorError(
                f"the restore to {settings.topic_prefix} began {began} masking e-mail addresses: "
                f"turn {PREFIX}MASK_EMAIL_ADDRESSES {turn} to finish it, or {_OR_START_ANEW}"
            )
        backup = await repository.open(begun["backup"] if begun else name)
        manifest = backup.manifest
        offsets = groups.processed_offsets(manifest.workers, manifest.partition_count)
        next_step(manifest.steps, "", offsets, above)  # a wrong clock is refused before anything is written
        await repository.verify(backup, on_progress)
        mask = new_mask(manifest.partition_count) if new_mask else None
        rewrites = await rewrites_of(mask, repository, backup, on_progress) if mask else {}

        existing = await _ready_topics(settings, admin, manifest.partition_count)
        client = RawClient(reader)
        begun = begun or _first_record(backup, await client.new_producer_id(), is_masked=bool(mask))
        await _claim(settings, admin, reader, begun)
        writer = _Writer(settings, client, begun["producer_id"], rewrites)
        if existing[topics.deliveries].config.get(timestamp_type.SETTING) == "LogAppendTime":
            await timestamp_type.set_timestamp_type(admin, topics.deliveries, "CreateTime")
        await writer.fill(admin, reader, repository, backup, on_progress)
        with suppress(errors.PolicyViolationError, errors.InvalidConfigurationError):  # the setting is optional
            await timestamp_type.set_timestamp_type(admin, topics.deliveries, "LogAppendTime")

        renaming = _Renaming(manifest, topics, await topic_ids(reader, topics))
        left_out = await _commit_offsets(admin, settings.topic_prefix, manifest, renaming)
        step = next_step(manifest.steps, begun["restore"], offsets, above)
        await writer.finish([*map(renaming.record, manifest.installation_records), step.as_record()])
    return Restored(backup, step, left_out)


async def _begun_restore(settings: Settings, admin: Any, reader: Any) -> dict[str, Any] | None:
    """The first record of an unfinished restore, or None for empty topics. Raises for anything else."""
    topics = Topics.under(settings.topic_prefix)
    existing = await describe_existing(admin, topics)
    tps = [TopicPartition(name, n) for name, topic in existing.items() for n in range(topic.partitions)]
    if not (tps and any((await reader.end_offsets(tps)).values())):
        return None
    try:
        await find(settings, existing)
    except UnfinishedRestoreError as unfinished:
        return unfinished.first_record
    except NeedsOperatorError:
        pass  # an installation that has lost some topics still counts as in use
    raise NeedsOperatorError(
        f"{settings.topic_prefix} is in use, and a restore fills only empty topics: set another {PREFIX}TOPIC_PREFIX, "
        f"or stop the services, {_OR_START_ANEW}"
    )


async def _ready_topics(settings: Settings, admin: Any, partitions: int) -> dict[str, Existing]:
    topics = Topics.under(settings.topic_prefix)
    await create_missing(admin, settings, await describe_existing(admin, topics), partitions)

    async def visible() -> dict[str, Existing]:
        if len(found := await describe_existing(admin, topics)) < len(topics):
            raise TryAgainError("the new topics are not visible yet")
        return found

    existing = await retried(visible)
    acls.require(acls.Role.RESTORE, topics, existing)
    for name in topics:
        for fault in faults_of(topics, name, existing, partitions):
            raise NeedsOperatorError(fault)
    return existing


def _first_record(backup: Backup, producer_id: int, *, is_masked: bool) -> dict[str, Any]:
    return {
        "format": RESTORED_FORMAT,
        "partitions": backup.manifest.partition_count,
        "installation": backup.manifest.installation,
        "restore": uuid.uuid4().hex,
        "backup": backup.name,
        "producer_id": producer_id,
        "masked": is_masked,
    }


async def _claim(settings: Settings, admin: Any, reader: Any, first: dict[str, Any]) -> None:
    """Proposes the first record. A service or another restore may propose one too, and that at offset 0 stands."""
    if await _begun_restore(settings, admin, reader) is None:  # again, since verifying took a while
        async with aclosing(await Sender.connect(settings, _SEND_SECONDS)) as sender:
            topic = Topics.under(settings.topic_prefix).installation
            await sender.send([(topic, 0, uuid.uuid4().hex.encode(), orjson.dumps(first), NO_HEADERS)])
    if await _begun_restore(settings, admin, reader) != first:
        raise _another_restore(settings)


def _another_restore(settings: Settings) -> TryAgainError:
    return TryAgainError(f"another restore is writing to {settings.topic_prefix}: let that one finish")


class _Writer:
    def __init__(self, settings: Settings, client: RawClient, producer_id: int, rewrites: dict[str, Rewrite]) -> None:
        self._settings, self._client, self._producer_id = settings, client, producer_id
        self._topics = Topics.under(settings.topic_prefix)
        self._compression, self._rewrites = batches.compression_by_topic(settings), rewrites

    async def fill(
        self, admin: Any, reader: Any, repository: Repository, backup: Backup, on_progress: OnProgress
    ) -> None:
        wanted = {TopicPartition(getattr(self._topics, one.topic), one.number): one for one in backup.partitions}
        positions = await reader.end_offsets(list(wanted))
        starts = await reader.beginning_offsets(list(wanted))
        total = sum(partition.end - positions[tp] for tp, partition in wanted.items())

        async def write(tp: TopicPartition, some: Iterable[bytes]) -> None:
            for batch in some:
                if await self._produce(tp, batch, positions[tp]) != positions[tp]:
                    raise self._foreign_write(tp)
                positions[tp] += (count := batches.record_count(batch))
                on_progress("Restoring", total, count)

        async def fill_partition(tp: TopicPartition) -> None:
            partition: Partition = wanted[tp]
            if positions[tp] > starts[tp]:
                fetched = await self._client.fetch(tp, positions[tp] - 1, most=1)
                if not batches.is_as_produced(next(batches.split(fetched.batches)), self._producer_id):
                    raise self._foreign_write(tp)
            rebatcher = Rebatcher(positions[tp], self._compression[tp.topic], self._rewrites.get(partition.topic))
            for segment in partition.segments:
                if segment.end > positions[tp]:
                    await write(tp, rebatcher.add(await repository.segment(segment)))
            await write(tp, rebatcher.finish(partition.end))

        await in_parallel(fill_partition, wanted)
        for tp, end in (await reader.end_offsets(list(wanted))).items():
            if end != wanted[tp].end:
                raise self._foreign_write(tp)
        if expired := {tp: RecordsToDelete(one.start) for tp, one in wanted.items() if one.start}:
            try:
                await retried(lambda: admin.delete_records(expired))
            except errors.TopicAuthorizationFailedError:
                raise NeedsOperatorError(
                    f"the oldest records had expired before the backup, so this user needs Delete on "
                    f"{', '.join(sorted({tp.topic for tp in expired}))}: allow that, and restore again"
                ) from None

    async def finish(self, records: list[dict[str, Any]]) -> None:
        """Each record has a key of its own, since this topic may be compacted."""
        # Those about tokens may be many, and do no harm if a second run writes them again.
        of_tokens = [orjson.dumps(record) for record in records if record.keys() & _OF_TOKENS]
        async with aclosing(await Sender.connect(self._settings, _SEND_SECONDS)) as sender:
            topic = self._topics.installation
            await sender.send((topic, 0, uuid.uuid4().hex.encode(), value, NO_HEADERS) for value in of_tokens)
        batch = batches.Builder("none")
        for record in (record for record in records if not record.keys() & _OF_TOKENS):
            if not batch.append(uuid.uuid4().hex.encode(), orjson.dumps(record)):
                raise NeedsOperatorError(f"the backup holds too many records of {self._topics.installation}")
        await self._produce(TopicPartition(self._topics.installation, 0), batch.build(), 0)

    async def _produce(self, tp: TopicPartition, batch: bytes, sequence: int) -> int:
        try:
            return await self._client.produce(tp, batches.idempotent(batch, self._producer_id, sequence))
        except (errors.OutOfOrderSequenceNumber, errors.DuplicateSequenceNumber):
            raise _another_restore(self._settings) from None

    def _foreign_write(self, tp: TopicPartition) -> NeedsOperatorError:
        return NeedsOperatorError(
            f"something else has written to {tp.topic} during the restore: "
            f"stop it, keep the topic for the sake of those records, and restore under another {PREFIX}TOPIC_PREFIX"
        )


class _Renaming:
    """Commits and accepted losses name topics, by name and by id. Here the old topics' become the new ones'."""

    def __init__(self, manifest: Manifest, topics: Topics, ids: dict[str, str]) -> None:
        self.topics = topics
        self._names = dict(zip(Topics.under(manifest.topic_prefix), topics, strict=True))
        self._ids = {field: (old, ids[getattr(topics, field)]) for field, old in manifest.topic_ids.items()}
        self._fields = {topic: field for field, topic in topics._asdict().items()}

    def commit(self, commit: Commit) -> Commit:
        old, new = self._ids.get(commit.topic, ("", ""))
        metadata = commit.metadata.replace(old, new) if old else commit.metadata
        if commit.topic == "installation":  # a subscriber's marker, which lists the topics that it has read
            label, equals, read = metadata.partition("=")
            metadata = label + equals + ",".join(self._names.get(name, name) for name in read.split(","))
        return commit.model_copy(update={"metadata": metadata})

    def record(self, record: dict[str, Any]) -> dict[str, Any]:
        if "lost" not in record:
            return record
        if "topic" in record:
            record = record | {"topic": self._names.get(record["topic"], record["topic"])}
        old, new = self._ids.get(self._fields.get(record.get("topic", ""), "deliveries"), ("", ""))
        return record | {"topic_id": new} if record.get("topic_id") == old else record


async def _commit_offsets(admin: Any, workers_group: str, manifest: Manifest, renaming: _Renaming) -> list[str]:
    await groups.commit(admin, workers_group, renaming.topics, map(renaming.commit, manifest.workers))
    left_out = []
    for group, commits in manifest.subscribers.items():
        ours = [one for one in commits if one.partition < manifest.partition_count]
        try:
            if group != workers_group:
                await groups.commit(admin, group, renaming.topics, map(renaming.commit, ours))
        except (errors.UnknownMemberIdError, errors.GroupAuthorizationFailedError, errors.RebalanceInProgressError):
            left_out.append(group)
    return left_out
