"""A delivery as it came: the unit that the ingress stores and the workers read."""

from hashlib import sha256
from typing import NamedTuple


class Delivery(NamedTuple):
    """A body and what is known of its arrival. A header that was absent is the empty string.

    The order of the fields is part of stored format 1 (rows and spool).
    """

    body: bytes
    app: str
    event_type: str = ""
    event_id: str = ""
    delivery_id: str = ""
    timestamp: str = ""
    signature: str = ""
    origin: str = "webhook"
    received_at: str = ""

    def body_hash(self) -> str:
        return sha256(self.body).hexdigest()
