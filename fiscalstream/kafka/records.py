"""A delivery as a record of the deliveries topic, and back."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.sender import Headers, Outgoing
from fiscalstream.kafka.topics import partition_for
from fiscalstream.times import from_millis, read_time

CLOUD_EVENT: Headers = [("content-type", b"application/cloudevents+json")]
_HOP = "fiscalstream-hop"
_HOP_FORMAT = "1"
_NAMES = ["fiscalstream-" + name.replace("_", "-") for name in Delivery._fields[1:]]


class HopKind(StrEnum):
    FORWARD = "forward"  # treat it as if it had just come
    CLAIM = "claim"  # document to access key: `subject` claims you
    FACT = "fact"  # access key to document: a fact to take over
    CLAIMED = "claimed"  # access key to document: you have all my facts, so apply your claim
    RESOLVED = "resolved"  # to a dead letter's key: it has been read after all


class Hop(NamedTuple):
    """Marks a record as the copy of an earlier one, and says what it is for."""

    kind: HopKind
    subject: str = ""

    def header(self) -> tuple[str, bytes]:
        return _HOP, f"{_HOP_FORMAT}:{self.kind}:{self.subject}".encode()


def headers_of(delivery: Delivery) -> Headers:
    return [(name, value.encode()) for name, value in zip(_NAMES, delivery[1:], strict=True) if value]


def outgoing(installation: Installation, key: str, delivery: Delivery, hop: Hop | None = None) -> Outgoing:
    headers, raw_key = headers_of(delivery), key.encode()
    if hop:
        headers.append(hop.header())
    partition = partition_for(raw_key, installation.partitions)
    return installation.topics.deliveries, partition, raw_key, delivery.body, headers


def incoming(value: bytes, headers: Iterable[tuple[str, bytes | None]], timestamp: int) -> tuple[Delivery, Hop | None]:
    """Raises NeedsOperatorError for a hop of a later format: skipping it would lose a fact."""
    given = dict(headers)
    delivery = Delivery._make([value] + [(given.get(name) or b"").decode("utf-8", "replace") for name in _NAMES])
    if not (delivery.origin and delivery.received_at.endswith("Z") and read_time(delivery.received_at)):
        # Not written by us. Every record and row needs these two all the same.
        delivery = delivery._replace(origin=delivery.origin or "import", received_at=from_millis(timestamp))
    if not (hop := given.get(_HOP)):
        return delivery, None
    try:
        version, kind, subject = hop.decode().split(":", 2)
        if version == _HOP_FORMAT:
            return delivery, Hop(HopKind(kind), subject)
    except ValueError:
        pass
    raise NeedsOperatorError("the deliveries topic holds a hop that this release does not know: upgrade")
