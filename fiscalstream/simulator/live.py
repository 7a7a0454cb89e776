"""Invented webhooks about a document of the caller's naming, to be sent one at a time."""

import secrets
from datetime import UTC, datetime, timedelta
from itertools import count, repeat
from random import Random

from fiscalstream.simulator import Webhook, sample
from fiscalstream.simulator.paper import Paper
from fiscalstream.simulator.stories import PLOTS
from fiscalstream.times import write_time

_COMPANY = "7001", "11222333000181"
_TO_AUTHORIZE = 2  # seconds


def happening_now(event_type: str, document_id: str) -> Webhook:
    """A new event. Within a month, one id has one number and access key. Raises KeyError for an unknown type."""
    story, _ = sample(event_type)
    plot = next(plot for plot in PLOTS if plot.name == story.name)
    serial = Random(document_id).randrange(1, 10**8)
    issued = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=_TO_AUTHORIZE)
    event_ids = count(10**18 + secrets.randbelow(10**18))

    class Named(Paper):
        """Keeps its key whatever the story, and has no future, so that events count in the order sent."""

        @property
        def id(self) -> str:
            return document_id

        def renumber(self, *, offline: bool = False, same_number: bool = False) -> None:
            if not hasattr(self, "key"):
                super().renumber()

        def at(self, seconds: int) -> str:
            return write_time(issued + timedelta(seconds=min(seconds, _TO_AUTHORIZE)))

    paper = Named(plot.kind, *_COMPANY, serial, issued, repeat(serial), event_ids, Random(serial))
    paper.substitute = Paper(plot.kind, *_COMPANY, serial, issued, repeat(serial + 1), event_ids, Random(serial)).key
    return next(webhook for webhook in plot.tell(paper)[0] if webhook.event_type == event_type)
