"""Taking a backup: each partition's batches from where the last backup ended to the cut, and then a manifest."""

from contextlib import suppress
from typing import Any, NamedTuple

from aiokafka import TopicPartition

from fiscalstream.backup.concurrency import in_parallel
from fiscalstream.backup.cut import Cut, damaged, take_cut
from fiscalstream.backup.manifest import Manifest, Partition
from fiscalstream.backup.repository import DamagedBackupError, OnProgress, Repository
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import acls, batches
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import Installation, administering, describe_existing, find
from fiscalstream.kafka.losses import Loss
from fiscalstream.kafka.metadata import topic_ids
from fiscalstream.kafka.raw_client import Fetched, RawClient
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import PREFIX, Settings


class Taken(NamedTuple):
    name: str
    records: int
    new_records: int


async def back_up(settings: Settings, repository: Repository, on_progress: OnProgress, *, full: bool = False) -> Taken:
    """On return the backup is durable, and holds every delivery that was in Kafka when the call began."""
    names = await repository.names()
    last = await _newest(repository, names, skip_damaged=full)
    async with administering(settings) as admin, reading(settings, fetch_max_wait_ms=10) as reader:
        installation = await existing_installation(settings, admin)
        if last:
            _require_same_history(last, installation, repository.url)
        cut = await take_cut(admin, reader, installation, settings.topic_prefix)
        if full or (last and last.steps != installation.steps):
            last = None
        copier = _Copier(RawClient(reader), repository, installation, cut, on_progress)
        partitions = await copier.copy_after(last)
        if await topic_ids(reader, cut.losses.topic_ids) != cut.losses.topic_ids:
            raise TryAgainError("a topic was deleted while it was being backed up")
    manifest = Manifest(
        parent=names[-1] if last else None,
        taken_at=cut.taken_at,
        installation=installation.id,
        partition_count=installation.partitions,
        topic_prefix=settings.topic_prefix,
        topic_ids={copier.fields[topic]: topic_id for topic, topic_id in cut.losses.topic_ids.items()},
        installation_records=cut.installation_records,
        workers=cut.workers,
        subscribers=cut.subscribers,
        partitions=partitions,
    )
    return Taken(await repository.add_manifest(manifest, names), manifest.records, copier.total)


async def existing_installation(settings: Settings, admin: Any, role: acls.Role = acls.Role.BACKUP) -> Installation:
    topics = Topics.under(settings.topic_prefix)
    existing = await describe_existing(admin, topics)
    acls.require(role, topics, existing)
    installation = await find(settings, existing)
    if installation is None:
        raise NeedsOperatorError(f"no service has set {settings.topic_prefix} up: check {PREFIX}TOPIC_PREFIX")
    for topic in topics:
        if topic not in existing:
            raise damaged(f"{topic} is gone")
    return installation


async def _newest(repository: Repository, names: list[str], *, skip_damaged: bool) -> Manifest | None:
    for name in reversed(names):
        with suppress(*[DamagedBackupError] * skip_damaged):
            return await repository.manifest(name)
    return None


def _require_same_history(last: Manifest, installation: Installation, url: str) -> None:
    """A restore takes the newest backup. So a URL holds one installation's backups, until that is lost and replaced."""
    if last.installation != installation.id:
        raise NeedsOperatorError(f"{url} holds the backups of another installation: give this one its own URL")
    restored_at = installation.steps[-1].at if installation.steps else 0
    if last.steps != installation.steps and last.taken_at > restored_at:
        raise NeedsOperatorError(
            f"another copy of this installation backs up to {url}, and the two have differed since a restore: "
            "give this one its own URL"
        )


class _Copier:
    def __init__(
        self, client: RawClient, repository: Repository, installation: Installation, cut: Cut, on_progress: OnProgress
    ) -> None:
        self._client, self._repository, self._cut, self._on_progress = client, repository, cut, on_progress
        self._topics = installation.topics
        self.fields = {topic: field for field, topic in installation.topics._asdict().items()}
        self.total = 0

    async def copy_after(self, last: Manifest | None) -> list[Partition]:
        tps = list(self._cut.ends)
        earlier = await in_parallel(lambda tp: self._continued(tp, last), tps)
        starts = [one.end if one else self._cut.losses.starts[p] for p, one in zip(tps, earlier, strict=True)]
        self.total = sum(max(self._cut.ends[tp] - start, 0) for tp, start in zip(tps, starts, strict=True))
        return await in_parallel(lambda pair: self._copy(*pair), zip(tps, earlier, strict=True))

    async def _continued(self, tp: TopicPartition, last: Manifest | None) -> Partition | None:
        """What the last backup holds of the partition, if the log goes on from there."""
        losses, field = self._cut.losses, self.fields[tp.topic]
        if last is None:
            return None
        if last.topic_ids[field] != (topic_id := losses.topic_ids[tp.topic]):
            if field == "deliveries" and topic_id not in losses.replacements:
                raise damaged(f"{tp.topic} was recreated, and nobody has accepted that loss")
            return None
        earlier = next(one for one in last.partitions if (one.topic, one.number) == (field, tp.partition))
        if losses.starts[tp] > earlier.end:
            return None
        is_same = self._cut.ends[tp] >= earlier.end
        if is_same and earlier.last_batch and earlier.last_batch[0] >= losses.starts[tp]:
            found = next(batches.split((await self._client.fetch(tp, earlier.last_batch[0], most=1)).batches))
            # Only notices may be compacted, which rewrites batches.
            is_same = (found.first, found.crc) == earlier.last_batch or field == "notices"
        if not is_same:
            raise NeedsOperatorError(
                f"partition {tp.partition} of {tp.topic} lacks records that the last backup holds: if the "
                "brokers' disks were restored, run `fiscalstream step-versions`; to go on as it is, give --full"
            )
        return earlier

    async def _copy(self, tp: TopicPartition, earlier: Partition | None) -> Partition:
        end, segments = self._cut.ends[tp], []
        start = earlier.start if earlier else min(self._cut.losses.starts[tp], end)
        if start and tp.topic == self._topics.rows:
            raise damaged(str(Loss(tp.topic, tp.partition, 0, start - 1)))
        position, last_batch = (earlier.end, earlier.last_batch) if earlier else (start, None)
        while position < end:
            kept, last, reached = self._sift(tp, await self._client.fetch(tp, position), position)
            if kept:
                segments.append(await self._repository.add_segment(kept, position, reached))
            self._on_progress("Backing up", self.total, reached - position)
            position, last_batch = reached, (last.first, last.crc) if last else last_batch
        return Partition(
            topic=self.fields[tp.topic],
            number=tp.partition,
            start=start,
            end=end,
            last_batch=last_batch,
            continues=earlier is not None,
            segments=segments,
        )

    def _sift(self, tp: TopicPartition, fetched: Fetched, position: int) -> tuple[bytes, batches.Batch | None, int]:
        """Returns the batches to keep, the last batch and the offset reached.

        Those to keep are below the cut, and are neither a transaction's marker nor aborted.
        """
        end, last = self._cut.ends[tp], None
        kept: list[bytes] = []
        aborted = sorted(fetched.aborted, key=lambda transaction: -transaction[1])
        aborting: set[int] = set()
        for batch in batches.split(fetched.batches):
            if position < min(batch.first, end):
                self._check_gap(tp, position, min(batch.first, end))
            if batch.first >= end:
                return b"".join(kept), last, end
            if not batch.is_intact:
                raise NeedsOperatorError(f"Kafka's partition {tp.partition} of {tp.topic} fails its checksum")
            if batch.size < batch.end - batch.first:
                self._check_gaps_within(tp, batch)
            while aborted and aborted[-1][1] < batch.end:
                aborting.add(aborted.pop()[0])
            if batch.is_marker:
                aborting.discard(batch.producer_id)
            elif not (batch.is_transactional and batch.producer_id in aborting):
                kept.append(batch.content)
            position, last = batch.end, batch
        return b"".join(kept), last, min(position, end)

    def _check_gaps_within(self, tp: TopicPartition, batch: batches.Batch) -> None:
        position = batch.first
        for offset in [*(record.offset for record in batch.records()), batch.end]:
            if position < offset:
                self._check_gap(tp, position, offset)
            position = offset + 1

    def _check_gap(self, tp: TopicPartition, first: int, end: int) -> None:
        """A restore fills a gap with empty records, which must not hide a loss that would stop the workers."""
        if tp.topic == self._topics.deliveries:
            first = max([first, *(one.offset for one in self._cut.workers if one.partition == tp.partition)])
            if first >= end or self._cut.losses.is_accepted(Loss(tp.topic, tp.partition, first, end - 1)):
                return
        elif tp.topic != self._topics.rows:
            return
        raise damaged(str(Loss(tp.topic, tp.partition, first, end - 1)))
