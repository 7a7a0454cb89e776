"""A record of the deliveries topic, as the agent takes it."""

from typing import NamedTuple

from fiscalstream.delivery import Delivery
from fiscalstream.kafka.records import Hop
from streams.table.row import Row, RowType


class Arrival(NamedTuple):
    partition: int
    offset: int
    written_at: int
    key: str
    delivery: Delivery
    hop: Hop | None

    def row(self, row_type: RowType, name: str, event_id: str, event_type: str, reason: str = "") -> Row:
        _, offset, written_at, key, delivery, hop = self
        return Row(key, row_type, name, offset, written_at, event_id, event_type, reason, hop, delivery)
