"""A delivery as a record of the deliveries topic, and back."""

import re
from collections.abc import Iterable
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from fiscalstream import subjects
from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.sender import Headers, Outgoing
from fiscalstream.kafka.topics import partition_for
from fiscalstream.subjects import DocumentSubject, KeySubject
from fiscalstream.times import from_millis, read_time

CLOUD_EVENT: Headers = [("content-type", b"application/cloudevents+json")]
_HOP = "fiscalstream-hop"
# The format, the kind and the subject. No subject of ours comes near the limit, and a row's key must hold it.
_HOP_HEADER = re.compile(rb"([1-9][0-9]{0,8}):([A-Za-z0-9_-]+):([ -~]{0,16384})")
_NAMES = ["fiscalstream-" + name.replace("_", "-") for name in Delivery._fields[1:]]


class HopKind(StrEnum):
    FORWARD = "forward"  # treat it as if it had just come
    CLAIM = "claim"  # document to access key: `subject` claims you
    FACT = "fact"  # access key to document: a fact to take over
    CLAIMED = "claimed"  # access key to document: you have all my facts, so apply your claim
    RESOLVED = "resolved"  # to a dead letter's key: it has been read after all, or dismissed
    UNREADABLE = "unreadable"  # to a subject: this body, a dead letter of the key `subject`, names you
    READABLE = "readable"  # that dead letter is resolved
    REDERIVE = "rederive"  # to a subject: apply the rules whose version is `subject`
    REDERIVED_SOME = "rederived-some"  # the partition's subjects up to this key have been compared with those rules
    REDERIVED_ALL = "rederived-all"
    IMPORTED = "imported"  # access key to its block: I have an imported file
    BLOCK = "block"  # to each partition: documents in the block `subject` must claim their keys
    UNDO_BATCH = "undo-batch"  # to each partition: the batch whose key is `subject` is undone
    UNDO = "undo"  # to a subject: that goes for your records of it
    RELEASE = "release"  # document to access key: no result of `subject` names you any more
    RECLAIM = "reclaim"  # one does again


# The format in which each kind first came, and is still written. Formats 1 and 2 brought five each.
_FORMAT_OF = {kind: 1 if position < 5 else 2 if position < 10 else 3 for position, kind in enumerate(HopKind)}
# A claim names a document by its company and id, and the answers name an access key.
_SENDER: dict[HopKind, type[subjects.Subject]] = {
    **dict.fromkeys((HopKind.CLAIM, HopKind.RELEASE, HopKind.RECLAIM), DocumentSubject),
    **dict.fromkeys((HopKind.FACT, HopKind.CLAIMED), KeySubject),
}


class Hop(NamedTuple):
    """Marks a record as the copy of an earlier one, and says what it is for."""

    kind: HopKind
    subject: str = ""

    def header(self) -> tuple[str, bytes]:
        return _HOP, f"{_FORMAT_OF[self.kind]}:{self.kind}:{self.subject}".encode()


def headers_of(delivery: Delivery) -> Headers:
    return [(name, value.encode()) for name, value in zip(_NAMES, delivery[1:], strict=True) if value]


def outgoing(installation: Installation, key: str, delivery: Delivery, hop: Hop | None = None) -> Outgoing:
    headers, raw_key = headers_of(delivery), key.encode()
    if hop:
        headers.append(hop.header())
    partition = partition_for(raw_key, installation.partitions)
    return installation.topics.deliveries, partition, raw_key, delivery.body, headers


def incoming(value: bytes, headers: Iterable[tuple[str, bytes | None]], timestamp: int) -> tuple[Delivery, Hop | None]:
    """Raises NeedsOperatorError for a hop of a later format: skipping it would lose a fact.

    A malformed hop header is a stranger's, and is ignored: the body is read like any other delivery's.
    """
    given = dict(headers)
    texts = [raw.decode("utf-8", "replace") if raw else "" for raw in map(given.get, _NAMES)]
    delivery = Delivery(value, *texts)
    if not (delivery.origin and _is_time(delivery.received_at)):
        # Not written by us. Every record and row needs these two all the same.
        delivery = delivery._replace(origin=delivery.origin or "import", received_at=from_millis(timestamp))
    header = given.get(_HOP)
    return delivery, _hop_in(header) if header else None


@lru_cache(maxsize=256)  # neighbours in a backlog share one
def _is_time(written: str) -> bool:
    return written.endswith("Z") and read_time(written) is not None


def _hop_in(header: bytes) -> Hop | None:
    if not (parts := _HOP_HEADER.fullmatch(header)):
        return None
    version, name, subject = (part.decode() for part in parts.groups())
    if int(version) > max(_FORMAT_OF.values()):
        raise NeedsOperatorError(
            f"the deliveries topic holds a hop of format {version}, which this release does not know: upgrade"
        )
    try:
        kind = HopKind(name)
    except ValueError:
        return None
    return Hop(kind, subject) if kind not in _SENDER or isinstance(subjects.parse(subject), _SENDER[kind]) else None
