"""Writes what was read: first the files to the archive, and then their reports to Kafka."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from fiscalstream.archive.reports import Batch
from fiscalstream.archive.storage import Archive, FileKind, StoredFile
from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.importing.reader import Proof
from fiscalstream.importing.workers import Workers
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.retries import retry
from fiscalstream.settings import MIB, Settings
from fiscalstream.tffiscal.masking import masked
from fiscalstream.xmlfiles import Event, Note, VoidedRange

_CHUNK_ITEMS = 1000
_CHUNK_BYTES = 8 * MIB
_CONNECT_SECONDS = 6


def in_chunks(items: Iterable[Delivery | Proof]) -> Iterator[list[Delivery | Proof]]:
    """Each small enough for `Writer.write`, and none empty."""
    chunk: list[Delivery | Proof] = []
    size = 0
    for item in items:
        chunk.append(item)
        size += len(item.content if isinstance(item, Proof) else item.body)
        if len(chunk) == _CHUNK_ITEMS or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


class Writer:
    """Opens Kafka and the archive when it first needs them, so that JSON can be imported with no archive."""

    def __init__(self, settings: Settings, batch: Batch, workers: Workers) -> None:
        self._settings, self._batch, self._workers = settings, batch, workers
        self._publisher: Publisher | None = None

    async def write(self, chunk: list[Delivery | Proof]) -> None:
        """On return the archive holds every file, and Kafka every record. If it raises, writing again is harmless."""
        deliveries = [self._batch.including(item) for item in chunk if isinstance(item, Delivery)]
        if proofs := [item for item in chunk if isinstance(item, Proof)]:
            files = await self._archive.put_all((*_kind_and_owner(proof.found), proof.content) for proof in proofs)
            # The workers join every NF-e by its key anyway.
            keys = {one.access_key for one, _ in proofs if not isinstance(one, VoidedRange) and one.kind != "nfe"}
            known = await self._workers.keys_with_an_id(keys)
            deliveries += (self._report(proof, file, known) for proof, file in zip(proofs, files, strict=True))
        await self.publish(deliveries)

    async def publish(self, deliveries: list[Delivery]) -> None:
        if self._publisher is None:
            # An import may be the first to use the topics, and new ones take a moment to appear.
            self._publisher = await retry(
                lambda: Publisher.connect(self._settings), on=TryAgainError, every=1, within=_CONNECT_SECONDS
            )
        if self._settings.mask_email_addresses:
            deliveries = list(map(masked, deliveries))
        await self._publisher.publish(deliveries)

    async def aclose(self) -> None:
        if self._publisher:
            await self._publisher.aclose()

    @cached_property
    def _archive(self) -> Archive:
        return Archive.of(self._settings)

    def _report(self, proof: Proof, file: StoredFile, known_keys: set[str]) -> Delivery:
        found, size = proof.found, len(proof.content)
        match found:
            case Note():
                return self._batch.note(found, file.sha256, size, is_known=found.access_key in known_keys)
            case Event():
                return self._batch.event(found, file.sha256, size, is_known=found.access_key in known_keys)
            case VoidedRange():
                return self._batch.voided(found, file.sha256, size)


def _kind_and_owner(found: Note | Event | VoidedRange) -> tuple[FileKind, str]:
    if isinstance(found, VoidedRange):
        return "void", found.issuer_tax_id
    return "xml" if isinstance(found, Note) else "event", found.access_key
