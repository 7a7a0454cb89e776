"""A record of the deliveries topic, as the agent takes it."""

from dataclasses import dataclass

from fiscalstream.delivery import Delivery
from fiscalstream.kafka.records import Hop
from streams.table.row import Row, RowType


@dataclass(slots=True)
class Arrival:
    partition: int
    offset: int
    written_at: int
    key: str
    delivery: Delivery
    hop: Hop | None

    def row(self, row_type: RowType, name: str, event_id: str, event_type: str, reason: str = "") -> Row:
        return Row(
            self.key,
            row_type,
            name,
            self.offset,
            self.written_at,
            event_id,
            event_type,
            reason,
            self.hop,
            self.delivery,
        )
