"""The sample events of `fiscalstream send`."""

from datetime import UTC, datetime

from fiscalstream.simulator.company import Company
from fiscalstream.simulator.webhook import Webhook

_COMPANY = Company("7001", tax_id="11222333000181")


def happening_now(event_type: str, document_id: str) -> Webhook:
    """A new event, dated to the second. Within a month, one id has one number and access key."""
    return _COMPANY.webhooks(document_id, event_type, at=datetime.now(UTC).replace(microsecond=0))[0]
