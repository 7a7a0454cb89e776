"""Naming a batch, and taking one back."""

from contextlib import aclosing
from dataclasses import replace
from hashlib import sha256

from fiscalstream.archive.reports import Batch
from fiscalstream.client.lookups import Client
from fiscalstream.errors import BadRequestError
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.models import ImportBatch
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from fiscalstream.times import from_millis, to_millis

_WAIT_SECONDS = 5


class _UnknownBatchError(BadRequestError):
    pass


def new_batch(settings: Settings, app: str, fingerprint: str, issuers: set[str]) -> Batch:
    """The same command on the same files gives the same batch, so that one undo takes back all its runs."""
    name = sha256(" ".join([app, fingerprint, *sorted(issuers)]).encode()).hexdigest()[:10]
    return Batch(app, name, is_test_app=app in settings.test_apps)


async def list_batches(settings: Settings, app: str | None) -> list[ImportBatch]:
    """The oldest first."""
    async with Client(settings) as client:
        return sorted(await client.imports(app=app), key=lambda batch: batch.imported_at)


async def find_batch(settings: Settings, app: str | None, name: str) -> ImportBatch:
    """Waits a little, since the workers may not have reached an import that has just ended."""

    async def find() -> ImportBatch:
        for batch in await list_batches(settings, app):
            if batch.batch == name:
                return batch
        raise _UnknownBatchError("the workers know no such batch: `fiscalstream import --batches` lists them")

    return await retry(find, on=_UnknownBatchError, every=0.5, within=_WAIT_SECONDS)


async def undo(settings: Settings, imported: ImportBatch) -> None:
    """On return Kafka holds the record that takes the batch back."""
    batch = Batch(imported.app, imported.batch)
    # An undo covers what was imported up to its own time, and the importing machine's clock may be ahead of ours.
    latest = max(to_millis(batch.started_at), round(imported.imported_at.timestamp() * 1000))
    async with aclosing(await Publisher.connect(settings)) as publisher:
        await publisher.publish([replace(batch, started_at=from_millis(latest)).undone()])
