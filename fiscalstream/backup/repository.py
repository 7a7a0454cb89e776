"""The backups under one URL.

    segments/<SHA-256>                                      record batches
    manifests/<number>-<time>-<SHA-256's start>.json        one backup

Every name follows from the content, so no write changes what another backup needs, and damage shows. A manifest
is written after its segments, so a backup that was interrupted does not exist.
"""

import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from hashlib import sha256
from typing import NamedTuple

import orjson

from fiscalstream.backup.concurrency import in_parallel
from fiscalstream.backup.manifest import FORMAT, Manifest, Partition, Segment
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.storage import Storage

# A progress callback. It takes a stage's name, the stage's total of records, and how many more are done.
OnProgress = Callable[[str, int, int], None]
_MANIFEST = re.compile(r"([0-9]{8}-[0-9]{8}T[0-9]{6}\.[0-9]{3}Z-[0-9a-f]{16})\.json")


class DamagedBackupError(NeedsOperatorError):
    pass


class Backup(NamedTuple):
    name: str
    manifest: Manifest
    partitions: list[Partition]  # each with all of its segments, those of earlier backups too


class Repository:
    def __init__(self, url: str) -> None:
        self.url, self._storage = url, Storage(url)

    async def names(self) -> list[str]:
        """Oldest first."""
        return [found[1] for name in await self._storage.names("manifests") if (found := _MANIFEST.fullmatch(name))]

    async def add_segment(self, batches: bytes, first: int, end: int) -> Segment:
        segment = Segment(sha256=sha256(batches).hexdigest(), first=first, end=end)
        await self._storage.put(f"segments/{segment.sha256}", batches)
        return segment

    async def add_manifest(self, manifest: Manifest, after: list[str]) -> str:
        """`after` are the names that were there when the backup began. On return the backup is durable."""
        content = manifest.model_dump_json().encode()
        number = int(after[-1].partition("-")[0]) + 1 if after else 1
        time = f"{datetime.fromtimestamp(manifest.taken_at // 1000, UTC):%Y%m%dT%H%M%S}.{manifest.taken_at % 1000:03}Z"
        name = f"{number:08}-{time}-{sha256(content).hexdigest()[:16]}"
        await self._storage.put(f"manifests/{name}.json", content)
        return name

    async def segment(self, segment: Segment) -> bytes:
        return await self._intact(f"segments/{segment.sha256}", segment.sha256)

    async def manifest(self, name: str) -> Manifest:
        fields = orjson.loads(await self._intact(f"manifests/{name}.json", name.rpartition("-")[2]))
        if fields["format"] > FORMAT:
            raise NeedsOperatorError(f"the backup {name} has format {fields['format']}, of a later release: upgrade")
        return Manifest.model_validate(fields)

    async def open(self, name: str | None = None) -> Backup:
        """By default the newest. It reads the manifests, and no segment."""
        names = await self.names()
        if name not in names and (name or not names):
            raise NeedsOperatorError(f"{self.url} holds no {'such ' if name else ''}backup: check the URL and the name")
        name = name or names[-1]
        newest = manifest = await self.manifest(name)
        newest_first: dict[tuple[str, int], list[Segment]] = {(p.topic, p.number): [] for p in newest.partitions}
        unfinished = set(newest_first)
        while True:
            for partition in manifest.partitions:
                if (tp := (partition.topic, partition.number)) in unfinished:
                    newest_first[tp] += reversed(partition.segments)
                    if not partition.continues:
                        unfinished.remove(tp)
            if not (unfinished and manifest.parent):
                break
            manifest = await self.manifest(manifest.parent)
        whole = [p.model_copy(update={"segments": newest_first[p.topic, p.number][::-1]}) for p in newest.partitions]
        return Backup(name, newest, whole)

    async def verify(self, backup: Backup, on_progress: OnProgress) -> None:
        """Reads every byte that a restore would. Raises DamagedBackupError."""

        def segments() -> Iterable[Segment]:
            return (segment for partition in backup.partitions for segment in partition.segments)

        total = sum(segment.end - segment.first for segment in segments())

        async def check(segment: Segment) -> None:
            await self.segment(segment)
            on_progress("Verifying", total, segment.end - segment.first)

        await in_parallel(check, segments())

    async def _intact(self, name: str, checksum: str) -> bytes:
        content = await self._storage.get(name)
        if content is None or not sha256(content).hexdigest().startswith(checksum):
            fault = "is missing" if content is None else "has changed"
            raise DamagedBackupError(
                f"the backup is damaged, since {name} in {self.url} {fault}: "
                "take a new one with `fiscalstream backup --full`, or restore an earlier one with --name"
            )
        return content
