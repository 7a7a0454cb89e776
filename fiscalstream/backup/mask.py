"""What a restore needs in order to mask e-mail addresses. The mask itself reads rows, so it comes from the worker."""

from typing import Protocol

from fiscalstream.backup.rebatch import Rewrite
from fiscalstream.backup.repository import Backup, OnProgress, Repository
from fiscalstream.kafka import batches


class Mask(Protocol):
    def scan(self, value: bytes) -> None:
        """Is given the value of every row, before any record is written."""

    def rewrites(self) -> dict[str, Rewrite]:
        """Is asked once, after the scan. By field of `Topics`, for those that may need a change."""


async def rewrites_of(
    mask: Mask, repository: Repository, backup: Backup, on_progress: OnProgress
) -> dict[str, Rewrite]:
    segments = [segment for one in backup.partitions if one.topic == "rows" for segment in one.segments]
    total = sum(segment.end - segment.first for segment in segments)
    for segment in segments:
        for batch in batches.split(await repository.segment(segment)):
            for record in batch.records():
                if record.value:
                    mask.scan(record.value)
        on_progress("Finding addresses", total, segment.end - segment.first)
    return mask.rewrites()
