"""A row of the table, and its bytes in the changelog and the store: stored format 1.

A row is written once. It is the mark of a seen event, an entry of the history and the outbox.

    1 byte   the format
    8 bytes  the changelog offset at which its writer expected it to land
    a zstd frame, made with row-1.dictionary, of: a JSON array, newline, the record, newline, the body

A row that landed anywhere else was computed without some row before it, by a worker that had been
replaced or in a retry. It is void: never stored, and its record never published. That is the fence.
"""

import struct
import threading
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

import orjson
import zstandard

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle.fields import State

FORMAT = 1
_PREFIX = struct.Struct(">BQ")
# Text that nearly every row holds. Part of the format: no byte of it may ever change.
_DICTIONARY = zstandard.ZstdCompressionDict(
    files(__package__).joinpath("row-1.dictionary").read_bytes(), zstandard.DICT_TYPE_RAWCONTENT
)
_COMPRESSOR = zstandard.ZstdCompressor(level=-1, dict_data=_DICTIONARY, write_checksum=True)

RowType = Literal[
    "event",  # a fact of the subject itself, named by its event id
    "taken",  # a fact that a document took over from an access key, named by both
    "claim",  # a document's claim on an access key, named by the document's subject
    "notice",
    "dead",  # a dead letter, named by its body's hash
    "resolved",  # beside a dead letter that has been read after all
]


@dataclass(slots=True)
class Row:
    subject: str
    type: RowType
    name: str
    offset: int  # in the deliveries topic
    written_at: int  # that record's timestamp, in milliseconds
    event_id: str
    event_type: str
    reason: str  # of a dead letter
    hop: Hop | None
    delivery: Delivery
    record: bytes = b""  # what it published
    parsed: State | None = None  # the record's document, kept so that it is parsed at most once

    def document(self) -> State | None:
        if self.parsed is None and self.record and self.type != "notice":
            self.parsed = _document_of(self.record)
        return self.parsed

    def notice(self) -> bytes:
        """A notice's `data`, cut from its record so that the payload's numbers stay as they were written."""
        return self.record[self.record.index(b',"data":') + len(b',"data":') : -1]

    def notice_head(self) -> State:
        """That `data` without the payload, which comes last and may be large."""
        head: State = orjson.loads(self.notice().partition(b',"payload":')[0] + b"}")
        return head

    def key(self) -> bytes:
        return f"{self.subject} {self.type} {self.name}".encode()

    def encode(self, position: int) -> bytes:
        """For the agent's thread alone."""
        delivery, hop = self.delivery, self.hop
        names = [self.subject, self.type, self.name, self.offset, self.written_at, self.event_id, self.event_type]
        head = orjson.dumps([*names, self.reason, hop and tuple(hop), delivery[1:]])
        plain = b"\n".join((head, self.record, delivery.body))
        return _PREFIX.pack(FORMAT, position) + _COMPRESSOR.compress(plain)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor(_DICTIONARY).decompress


_zstd = _PerThread()


def expected_position(value: bytes | None) -> int:
    if not value or value[0] != FORMAT or len(value) < _PREFIX.size:
        raise NeedsOperatorError(f"the changelog holds a row that is not of format {FORMAT}: upgrade this worker")
    return int(_PREFIX.unpack_from(value)[1])


def decode(value: bytes) -> Row:
    """Raises zstandard.ZstdError if the bytes are damaged."""
    head, record, body = _zstd.decompress(value[_PREFIX.size :]).split(b"\n", 2)
    subject, row_type, name, offset, written_at, event_id, event_type, reason, hop, about = orjson.loads(head)
    hop = hop and Hop(HopKind(hop[0]), hop[1])
    delivery = Delivery(body, *about)
    return Row(subject, row_type, name, offset, written_at, event_id, event_type, reason, hop, delivery, record)


def document_in(value: bytes) -> State:
    """Of a row that published a version."""
    return _document_of(_zstd.decompress(value[_PREFIX.size :]).split(b"\n", 2)[1])


def _document_of(record: bytes) -> State:
    """It comes last in a status record, and what precedes it need not be parsed."""
    document: State = orjson.loads(record[record.index(b',"document":') + len(b',"document":') : -2])
    return document
