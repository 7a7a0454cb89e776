"""Rereading every file that the deliveries topic says is in the archive. It changes nothing."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import Any, Literal

from aiokafka import TopicPartition

from fiscalstream.archive import reports
from fiscalstream.archive.storage import Archive, StoredFile
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering, describe_existing, find
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import PREFIX, Settings
from fiscalstream.tffiscal.values import UnreadableError

State = Literal["ok", "missing", "damaged"]
_BATCH = 200


async def verify(settings: Settings) -> AsyncIterator[tuple[StoredFile, State]]:
    """Each file once. Raises NeedsOperatorError or TryAgainError where Kafka or the archive cannot be read."""
    archive = Archive.of(settings)
    with closing(sqlite3.connect("")) as seen:  # a temporary file, since the names may not fit in memory
        seen.execute("CREATE TABLE seen (name PRIMARY KEY) WITHOUT ROWID")
        async for batch in _deliveries(settings):
            reported = filter(None, map(_file_in, batch))
            files = [f for f in reported if seen.execute("INSERT OR IGNORE INTO seen VALUES (?)", (f.name,)).rowcount]
            for file, content in zip(files, await archive.get_all(files), strict=True):
                yield file, "ok" if isinstance(content, bytes) else "missing" if content is None else "damaged"


def _file_in(record: Any) -> StoredFile | None:
    with suppress(UnreadableError):  # the workers list it as a dead letter
        return reports.file_in(records.incoming(record.value or b"", record.headers, record.timestamp)[0])
    return None


async def _deliveries(settings: Settings) -> AsyncIterator[list[Any]]:
    """Up to where the topic ends now."""
    topics = Topics.under(settings.topic_prefix)
    async with administering(settings) as admin:  # it also turns Kafka's errors into FiscalstreamErrors
        existing = await describe_existing(admin, topics)
        installation = await find(settings, existing)
        if installation is None or topics.deliveries not in existing:
            raise NeedsOperatorError(
                f"{topics.deliveries} does not exist: check {PREFIX}KAFKA_BOOTSTRAP and {PREFIX}TOPIC_PREFIX"
            )
        async with reading(settings, auto_offset_reset="earliest", fetch_max_wait_ms=10) as consumer:
            partitions = [TopicPartition(topics.deliveries, n) for n in range(installation.partitions)]
            for partition, end in (await consumer.end_offsets(partitions)).items():
                consumer.assign([partition])
                while await consumer.position(partition) < end:
                    yield (await consumer.getmany(timeout_ms=1000, max_records=_BATCH)).get(partition, [])
