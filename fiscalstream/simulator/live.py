"""Invented webhooks about a document that the caller names, to be sent one at a time."""

import secrets
from datetime import UTC, datetime, timedelta
from itertools import count, repeat
from random import Random

from fiscalstream.simulator import Webhook, sample
from fiscalstream.simulator.fake_document import FakeDocument
from fiscalstream.simulator.scenarios import SCENARIOS
from fiscalstream.times import write_time

_COMPANY = "7001", "11222333000181"
_TO_AUTHORIZE = 2  # seconds


def happening_now(event_type: str, document_id: str) -> Webhook:
    """A new event. Within a month, one id has one number and access key. Raises KeyError for an unknown type."""
    case, _ = sample(event_type)
    scenario = next(scenario for scenario in SCENARIOS if scenario.name == case.name)
    serial = Random(document_id).randrange(1, 10**8)
    issued = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=_TO_AUTHORIZE)
    event_ids = count(10**18 + secrets.randbelow(10**18))

    class Named(FakeDocument):
        """Keeps one key in every scenario, and dates no event in the future, so events count in the order sent."""

        @property
        def id(self) -> str:
            return document_id

        def renumber(self, *, offline: bool = False, same_number: bool = False) -> None:
            if not hasattr(self, "key"):
                super().renumber()

        def at(self, seconds: int) -> str:
            return write_time(issued + timedelta(seconds=min(seconds, _TO_AUTHORIZE)))

    document = Named(scenario.kind, *_COMPANY, serial, issued, repeat(serial), event_ids, Random(serial))
    document.substitute = FakeDocument(
        scenario.kind, *_COMPANY, serial, issued, repeat(serial + 1), event_ids, Random(serial)
    ).key
    return next(webhook for webhook in scenario.play(document)[0] if webhook.event_type == event_type)
