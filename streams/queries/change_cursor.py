"""A reader's place in the status topic, as the opaque text that it hands back.

    1 byte    the format
    8 bytes   which history of the topic the offsets belong to
    2 bytes   the partition that is read first
    5 bytes   the next offset, for each partition. With the most partitions it still fits in a URL
    4 bytes   a CRC-32 of all that

Users store cursors for good, so every later release must read this.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from dataclasses import dataclass, replace
from hashlib import sha256
from operator import le
from typing import Self
from zlib import crc32

from fiscalstream.errors import BadRequestError

_FORMAT = b"\x01"


def history_of(history_id: str, topic_id: str) -> bytes:
    """It changes when the status topic is rebuilt or restored, after which its offsets hold other records."""
    return sha256(f"{history_id} {topic_id}".encode()).digest()[:8]


@dataclass(slots=True)
class Cursor:
    history: bytes
    offsets: list[int]
    turn: int = 0

    @classmethod
    def read(cls, text: str) -> Self:
        try:
            given = urlsafe_b64decode(text + "==")
        except ValueError:
            given = b""
        body = given[:-4]
        if body[:1] != _FORMAT or given[-4:] != crc32(body).to_bytes(4):
            raise BadRequestError("cursor is not a `next` of /v1/changes, or was cut short: send it as it was given")
        offsets = [int.from_bytes(body[at : at + 5]) for at in range(11, len(body), 5)]
        return cls(body[1:9], offsets, int.from_bytes(body[9:11]))

    def copy(self) -> Self:
        return replace(self, offsets=list(self.offsets))

    def is_within(self, history: bytes, ends: list[int]) -> bool:
        return history == self.history and len(ends) == len(self.offsets) and all(map(le, self.offsets, ends))

    def __str__(self) -> str:
        body = b"".join(
            [_FORMAT, self.history, self.turn.to_bytes(2), *[offset.to_bytes(5) for offset in self.offsets]]
        )
        return urlsafe_b64encode(body + crc32(body).to_bytes(4)).decode().rstrip("=")
