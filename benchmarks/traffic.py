"""Seeded traffic, and what it must lead to."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import count
from random import Random

from fiscalstream import simulator, subjects
from fiscalstream.delivery import Delivery
from fiscalstream.simulator import Day, Outcome, Webhook
from fiscalstream.simulator.fake_document import FakeDocument
from fiscalstream.tffiscal import signature
from fiscalstream.times import from_millis
from tests.support.stack import SECRET

APP = "shop"
NOVEMBER, DECEMBER = datetime(2026, 11, 10, 11, tzinfo=UTC), datetime(2026, 12, 10, 11, tzinfo=UTC)


class Traffic:
    """Days that share no document. Two of these, asked for the same sizes, give the same days."""

    def __init__(self) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.notices: set[str] = set()
        self.deliveries = 0
        self._first = 1

    def day(self, documents: int, start: datetime = DECEMBER) -> Day:
        day = simulator.day(documents, seed=self._first, app=APP, start=start, first=self._first)
        self._first += 2 * documents
        self.outcomes |= day.outcomes
        self.notices |= day.notices
        self.deliveries += len(day.webhooks)
        return day

    def new_document(self) -> Webhook:
        """The only event of a document, so it causes exactly one status record."""
        n = self._first
        document = FakeDocument("nfce", "7009", "11222333000181", n, DECEMBER, count(n), count(n), Random(n))
        self._first += 1
        self.outcomes[subjects.join(APP, document.kind, document.company_id, document.id)] = Outcome(
            "authorized", "release"
        )
        self.deliveries += 1
        return document.result("authorized")

    def one_document(self, events: int) -> tuple[str, list[Webhook]]:
        """A CT-e that is rejected over and over, each time for another reason."""
        document = FakeDocument("cte", "7009", "11222333000181", self._first, DECEMBER, count(1), count(1), Random(1))
        subject = subjects.join(APP, document.kind, document.company_id, document.id)
        self._first += 1
        self.outcomes[subject] = Outcome("rejected", "hold")
        self.deliveries += events
        return subject, [document.result("rejected", reason=f"656 - Tentativa {n:06}") for n in range(events)]


def as_received(webhooks: Iterable[Webhook]) -> Iterator[Delivery]:
    """What the ingress would make of each."""
    chance, secret = Random(1), SECRET.encode()
    for event_type, event_id, body in webhooks:
        now = time.time()
        timestamp, received_at = str(int(now)), from_millis(int(now * 1000))
        signed, delivery_id = signature.sign(secret, timestamp, body), str(chance.getrandbits(60))
        yield Delivery(body, APP, event_type, event_id, delivery_id, timestamp, signed, "webhook", received_at)


def as_requests(webhooks: Iterable[Webhook]) -> list[bytes]:
    """Whole HTTP requests, signed now, each with a delivery id of its own."""
    requests = []
    for webhook in webhooks:
        headers = {"Host": "127.0.0.1", "Content-Length": len(webhook.body), **webhook.headers(SECRET)}
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        requests.append(f"POST /webhooks/{APP} HTTP/1.1\r\n{head}\r\n".encode() + webhook.body)
    return requests
