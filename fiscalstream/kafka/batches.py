"""Record batches, and how each topic's are compressed."""

import struct
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import zstandard
from aiokafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from aiokafka.record.util import calc_crc32c
from isal import isal_zlib

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import Compression, Settings

_BATCH_BYTES = 256 * 1024
_GZIP_BITS = 16 + isal_zlib.MAX_WBITS
_CODECS: dict[str, tuple[int, Callable[[memoryview], bytes]]] = {
    "gzip": (DefaultRecordBatch.CODEC_GZIP, lambda plain: isal_zlib.compress(plain, 1, _GZIP_BITS)),
    "zstd": (DefaultRecordBatch.CODEC_ZSTD, lambda plain: zstandard.compress(plain, 1)),
}
# Positions in the header of Kafka's record batch. The length and the CRC each cover all that follows them.
_LENGTH, _MAGIC, _CRC, _ATTRIBUTES, _PRODUCER, _COUNT, _RECORDS = 8, 16, 17, 21, 43, 57, 61
# Its first offset, length, CRC, attributes, last offset less the first, producer id and number of records.
_HEADER = struct.Struct(">qi5xIhi16xq6xi")
_CODEC, _APPEND_TIME, _TRANSACTIONAL, _MARKER = 0x07, 0x08, 0x10, 0x20  # bits of the attributes
_ZSTD = zstandard.ZstdDecompressor()


class Batch(NamedTuple):
    """A batch as a broker stores it, with what its header says."""

    content: bytes
    first: int
    end: int
    size: int  # in records, which compaction makes fewer than the offsets
    crc: int
    attributes: int
    producer_id: int

    @property
    def is_intact(self) -> bool:
        return bool(calc_crc32c(self.content[_ATTRIBUTES:]) == self.crc)

    @property
    def has_append_time(self) -> bool:
        return bool(self.attributes & _APPEND_TIME)

    @property
    def is_transactional(self) -> bool:
        return bool(self.attributes & _TRANSACTIONAL)

    @property
    def is_marker(self) -> bool:
        """Whether it is the end of a transaction, and holds nobody's record."""
        return bool(self.attributes & _MARKER)

    def records(self) -> Iterable[Any]:
        """Only for the event loop's thread. On small batches aiokafka's own decompressing takes three times as long."""
        content, codec = self.content, self.attributes & _CODEC
        if codec == DefaultRecordBatch.CODEC_GZIP:
            content = self._with_plain(gunzip(content[_RECORDS:]))
        elif codec == DefaultRecordBatch.CODEC_ZSTD:
            content = self._with_plain(_ZSTD.decompressobj(read_across_frames=True).decompress(content[_RECORDS:]))
        records: Iterable[Any] = DefaultRecordBatch(content)
        return records

    def _with_plain(self, records: bytes) -> bytes:
        attributes = (self.attributes & ~_CODEC).to_bytes(2)
        return b"".join((self.content[:_ATTRIBUTES], attributes, self.content[_ATTRIBUTES + 2 : _RECORDS], records))


def gunzip(compressed: bytes) -> bytes:
    return isal_zlib.decompress(compressed, _GZIP_BITS)


def split(log: bytes) -> Iterator[Batch]:
    """The whole batches in some of a partition's log. It decodes no record."""
    at = 0
    while at + _MAGIC < len(log):
        if log[at + _MAGIC] != 2:
            raise NeedsOperatorError("a topic holds records in a format older than Kafka 0.11's, which we cannot copy")
        if at + _RECORDS > len(log):
            return
        first, length, crc, attributes, last, producer_id, size = _HEADER.unpack_from(log, at)
        if (after := at + _LENGTH + 4 + length) > len(log):
            return
        yield Batch(log[at:after], first, first + last + 1, size, crc, attributes, producer_id)
        at = after


def is_as_produced(batch: Batch, producer_id: int) -> bool:
    """Whether this producer wrote the batch, with the offset where it lies as its sequence number."""
    return struct.unpack_from(">qhi", batch.content, _PRODUCER) == (producer_id, 0, batch.first % 2**31)


def record_count(batch: bytes) -> int:
    return int.from_bytes(batch[_COUNT:_RECORDS])


def idempotent(batch: bytes, producer_id: int, sequence: int) -> bytes:
    """The batch as this producer's, with epoch 0. A broker takes each sequence number once, and only in order."""
    changed = bytearray(batch)
    struct.pack_into(">q", changed, 0, 0)  # a producer's batch starts at offset 0
    struct.pack_into(">qhi", changed, _PRODUCER, producer_id, 0, sequence % 2**31)
    struct.pack_into(">I", changed, _CRC, calc_crc32c(changed[_ATTRIBUTES:]))
    return bytes(changed)


def compression_by_topic(settings: Settings) -> dict[str, Compression]:
    """Only workers read the changelog. Its rows are compressed already, but have enough in common to gain more."""
    topics = Topics.under(settings.topic_prefix)
    return dict.fromkeys(topics, settings.compression) | {topics.rows: "zstd", topics.installation: "none"}


class Builder:
    """Fills one batch. It compresses by itself: aiokafka's levels are fixed, and its gzip takes many times the CPU."""

    def __init__(self, compression: Compression) -> None:
        self.count, self._codec = 0, _CODECS.get(compression)
        self._plain = DefaultRecordBatchBuilder(2, 0, 0, -1, -1, 0, _BATCH_BYTES)

    def append(self, key: bytes | None, value: bytes | None, headers: Any = (), timestamp: int | None = None) -> bool:
        """False if there is no room. An empty batch takes a record of any size."""
        if self._plain.append(self.count, timestamp, key, value, headers or []) is None:
            return False
        self.count += 1
        return True

    def build(self) -> bytes:
        """Call it once."""
        plain = self._plain.build()
        if self._codec is None:
            return bytes(plain)
        codec, compress = self._codec
        batch = plain[:_RECORDS] + compress(memoryview(plain)[_RECORDS:])
        if len(batch) >= len(plain):
            return bytes(plain)
        struct.pack_into(">i", batch, _LENGTH, len(batch) - _LENGTH - 4)
        batch[_ATTRIBUTES + 1] |= codec
        struct.pack_into(">I", batch, _CRC, calc_crc32c(batch[_ATTRIBUTES:]))
        return bytes(batch)
