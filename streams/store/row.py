"""A row of the table, and its bytes in the changelog and the store.

A row is written once. It marks an event as seen, is an entry of the history, and holds what was published.

    1 byte   the format
    8 bytes  the changelog offset at which its writer expected it to land
    a zstd frame, made with row-1.dictionary, of: a JSON array, newline, the record, newline, the body

From format 2 on, the array ends with the version of the rules that wrote the row. Format 1 was written by rules 1.
Format 3 has the same bytes, and adds the archive's reports and the types of row from "released" on.
Format 4 adds actions, and their two types of row. A new field of the document needs a new format too.

A row that landed at any other offset was computed without some row before it, by a worker that had been
replaced or in a retry. It is fenced: never stored, and its record never published.
"""

import sqlite3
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
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fields import State, with_defaults
from fiscalstream.lifecycle.fold import RULES_VERSION
from fiscalstream.tffiscal.reader import stored_fact

FORMAT = 4
# What reading stored rows may raise through no fault of the rules. These end the process.
READ_ERRORS = (sqlite3.Error, zstandard.ZstdError, MemoryError)
_PREFIX = struct.Struct(">BQ")
# Text that nearly every row holds. Part of the format: no byte of it may ever change.
_DICTIONARY = zstandard.ZstdCompressionDict(
    files(__package__).joinpath("row-1.dictionary").read_bytes(), zstandard.DICT_TYPE_RAWCONTENT
)
# Passing over short matches is quicker, and leaves more for a batch of rows to share: Kafka holds a tenth less.
_EFFORT = zstandard.ZstdCompressionParameters.from_level(-2, source_size=4096, min_match=7, write_checksum=True)
_compress = zstandard.ZstdCompressor(dict_data=_DICTIONARY, compression_params=_EFFORT).compress

RowType = Literal[
    "event",  # a fact of the subject itself, named by its event id
    "taken",  # a fact that a document took over from an access key, named by both
    "claim",  # a document's claim on an access key, named by the document's subject
    "pending",  # a result that waits for the answer to its claim, named by its event id
    "joined",  # the answer to a claim that was made after its result, named by the access key
    "notice",
    "dead",  # a dead letter, named by its body's hash
    "resolved",  # the end of that dead letter
    "unreadable",  # another key's dead letter that names this subject, named by that key and the hash
    "readable",  # the end of that one
    "rederived",  # what new rules made of the subject
    "rules",  # "some" or "all": the partition's subjects up to this one, or all, follow this row's rules
    "released",  # a claimant no longer names this access key, named by its subject
    "reclaimed",  # it does again
    "voided",  # an imported range of voided numbers
    "issuer",  # an import's word that an issuer is the company itself
    "broadcast",  # every partition is told of this block of keys, or of this undone batch
    "block",  # this partition's mark of that block
    "undone-batch",  # and of that batch
    "undone",  # the subject's records of a batch no longer count, named by the batch
    "action",  # a dismissal, a void or an expectation, named by its id
    "action-undone",  # the end of that action
]
# The reasons of an imported fact's row: another run had brought it, or its batch was undone before it was applied.
REPEAT, UNDONE = "repeat", "undone"


@dataclass(slots=True)
class Row:
    subject: str
    type: RowType
    name: str
    offset: int  # in the deliveries topic
    written_at: int  # that record's timestamp, in milliseconds
    event_id: str
    event_type: str
    # Of a dead letter or an imported fact. Or else a pending result's access key, an issuer or a hop's kind.
    reason: str
    hop: Hop | None
    delivery: Delivery
    record: bytes = b""  # what it published
    rules: int = RULES_VERSION
    parsed: State | None = None  # the record's document, kept so that it is parsed at most once
    parsed_fact: Fact | None = None  # likewise

    def fact(self) -> Fact | None:
        """What the row adds to its subject's fold, if anything."""
        if self.parsed_fact is None and self.type in ("event", "taken"):
            self.parsed_fact = stored_fact(self.delivery)
        return self.parsed_fact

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
        """Only for the event loop's thread, since the compressor is shared."""
        delivery, hop = self.delivery, self.hop and tuple(self.hop)
        names = self.subject, self.type, self.name, self.offset, self.written_at, self.event_id, self.event_type
        head = orjson.dumps((*names, self.reason, hop, delivery[1:], self.rules))
        plain = b"\n".join((head, self.record, delivery.body))
        return _PREFIX.pack(FORMAT, position) + _compress(plain)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.decompress = zstandard.ZstdDecompressor(_DICTIONARY).decompress


_zstd = _PerThread()


def subject_in(key: bytes) -> bytes:
    """Of a row's key. A document's subject holds no space."""
    return key.partition(b" ")[0]


def expected_position(value: bytes | None) -> int:
    if not value or not 1 <= value[0] <= FORMAT or len(value) < _PREFIX.size:
        raise NeedsOperatorError(f"the changelog holds a row of a format later than {FORMAT}: upgrade this worker")
    return int(_PREFIX.unpack_from(value)[1])


def decode(value: bytes) -> Row:
    """Raises zstandard.ZstdError if the bytes are damaged."""
    head, record, body = _parts_of(value)
    subject, row_type, name, offset, written_at, event_id, event_type, reason, hop, about, *rules = orjson.loads(head)
    hop = hop and Hop(HopKind(hop[0]), hop[1])
    delivery, written_by = Delivery(body, *about), rules[0] if rules else 1
    return Row(
        subject, row_type, name, offset, written_at, event_id, event_type, reason, hop, delivery, record, written_by
    )


def document_in(value: bytes) -> State:
    """Of a row that published a version."""
    return _document_of(_parts_of(value)[1])


def document_as_json(value: bytes) -> str:
    """The same, as text. A row of today's format has every field, and so need not be parsed."""
    return (_cut(_parts_of(value)[1]) if value[0] == FORMAT else orjson.dumps(document_in(value))).decode()


def _parts_of(value: bytes) -> tuple[bytes, bytes, bytes]:
    head, _, rest = _zstd.decompress(value[_PREFIX.size :]).partition(b"\n")  # `split` is ten times slower
    record, _, body = rest.partition(b"\n")
    return head, record, body


def _document_of(record: bytes) -> State:
    return with_defaults(orjson.loads(_cut(record)))


def _cut(record: bytes) -> bytes:
    """The document comes last in a status record, so the rest need not be parsed."""
    return record[record.index(b',"document":') + len(b',"document":') : -2]
