"""Keeping addresses out of Kafka that were spooled or quarantined before MASK_EMAIL_ADDRESSES was set."""

from collections.abc import Iterable

from fiscalstream.delivery import Delivery
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.tffiscal.masking import masked


class MaskingPublisher(Publisher):
    async def publish(self, deliveries: Iterable[Delivery]) -> None:
        await super().publish(map(masked, deliveries))
