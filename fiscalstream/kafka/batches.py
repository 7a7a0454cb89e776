"""Record batches, and how each topic's are compressed."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cramjam
import zstandard
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import calc_crc32c

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import Compression, Settings

_BATCH_BYTES = 256 * 1024
_CODECS = {"none": DefaultRecordBatch.CODEC_NONE, "zstd": DefaultRecordBatch.CODEC_ZSTD}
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
            content = self._with_plain(zlib.decompress(content[_RECORDS:], wbits=16 + zlib.MAX_WBITS))
        elif codec == DefaultRecordBatch.CODEC_ZSTD:
            content = self._with_plain(_ZSTD.decompressobj(read_across_frames=True).decompress(content[_RECORDS:]))
        records: Iterable[Any] = DefaultRecordBatch(content)
        return records

    def _with_plain(self, records: bytes) -> bytes:
        attributes = (self.attributes & ~_CODEC).to_bytes(2)
        return b"".join((self.content[:_ATTRIBUTES], attributes, self.content[_ATTRIBUTES + 2 : _RECORDS], records))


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


def new_batch(compression: Compression) -> Any:
    return _FastGzipBatch() if compression == "gzip" else BatchBuilder(_BATCH_BYTES, _CODECS[compression])


class _FastGzipBatch(BatchBuilder):  # type: ignore[misc]
    """aiokafka has only gzip's level 9, which takes six times the CPU of level 1 on a full batch."""

    def __init__(self) -> None:
        super().__init__(_BATCH_BYTES, DefaultRecordBatch.CODEC_NONE)
        self._compressed: bytearray | None = None

    def _build(self) -> bytearray:
        if self._compressed is None:  # a retry asks again
            self._compressed = _gzipped(super()._build())
        return self._compressed


def _gzipped(plain: bytearray) -> bytearray:
    batch = plain[:_RECORDS] + bytes(cramjam.gzip.compress(plain[_RECORDS:], level=1))
    if len(batch) >= len(plain):
        return plain
    struct.pack_into(">i", batch, _LENGTH, len(batch) - _LENGTH - 4)
    batch[_ATTRIBUTES + 1] |= DefaultRecordBatch.CODEC_GZIP
    struct.pack_into(">I", batch, _CRC, calc_crc32c(batch[_ATTRIBUTES:]))
    return batch
