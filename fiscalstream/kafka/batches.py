"""Record batches, and how each topic's are compressed."""

import struct
from typing import Any

import cramjam
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.default_records import DefaultRecordBatch
from aiokafka.record.util import calc_crc32c

from fiscalstream.kafka.topics import Topics
from fiscalstream.settings import Compression, Settings

_BATCH_BYTES = 256 * 1024
_CODECS = {"none": DefaultRecordBatch.CODEC_NONE, "zstd": DefaultRecordBatch.CODEC_ZSTD}
# Positions in the header of Kafka's record batch. The length and the CRC each cover all that follows them.
_LENGTH, _CRC, _ATTRIBUTES, _RECORDS = 8, 17, 21, 61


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
