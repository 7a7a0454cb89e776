"""What the status topic would hold after some webhooks, with no broker.

The reader, the fold and the records are the worker's own. This module only takes each fact to its documents, which
a worker does through Kafka (streams/processor/join.py). A property test keeps the two equal.
"""

from collections.abc import Iterable
from datetime import UTC, datetime

from fiscalstream import subjects
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError
from fiscalstream.lifecycle import events
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.fold import claims_key, fold_for, merged
from fiscalstream.models import Change, StatusEvent
from fiscalstream.simulator.webhook import Webhook
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import locate
from fiscalstream.tffiscal.values import UnreadableError, Why
from fiscalstream.times import write_time


def changes(webhooks: Iterable[Webhook], *, app: str = "shop", at: datetime | None = None) -> list[Change]:
    """What `subscribe` would give if these arrived at a new installation, each after the last was processed.

    They arrive at `at`, or else now. A repeat, a notice and an event that changes nothing give no change.
    Raises BadRequestError for a webhook that would become a dead letter.
    """
    topic, now = _StatusTopic(), write_time((at or datetime.now(UTC)).astimezone(UTC))
    for n, webhook in enumerate(webhooks):
        try:
            topic.deliver(Delivery(webhook.body, app, webhook.event_type, webhook.event_id, received_at=now))
        except UnreadableError as error:
            raise BadRequestError(
                f"the webhook at index {n} would become a dead letter ({error.why}): correct it or leave it out"
            ) from None
    return [StatusEvent.model_validate_json(record).data for record in topic.records]


class _Subject:
    """A document, or an access key."""

    def __init__(self, name: str) -> None:
        parsed = subjects.parse(name)
        assert parsed is not None
        self.name, self.kind, self.fold = name, parsed.kind, fold_for(name, parsed)
        self.facts: dict[str, Fact] = {}  # its own, by name
        self.claimants: list[_Subject] = []  # of an access key
        self.last: State | None = None

    def state(self) -> State | None:
        if self.claimants:
            return merged(self.last, self.claimants[0].name) if self.last else None
        return self.fold.state()


class _StatusTopic:
    def __init__(self) -> None:
        self.records: list[bytes] = []
        self._subjects: dict[str, _Subject] = {}

    def deliver(self, delivery: Delivery) -> None:
        address = locate(delivery)
        if address.becomes == "notice":
            return
        subject, fact = self._named(address.key), read_fact(delivery, address)
        if first := subject.facts.get(fact.name):
            if first.claim != fact.claim:
                raise UnreadableError(Why.CONFLICTING_EVENT)
            return
        subject.facts[fact.name] = fact
        if fact.key and claims_key(subject.kind, fact):
            key = self._named(subjects.of_key(delivery.app, fact.key))
            if subject not in key.claimants:
                key.claimants.append(subject)
                self._publish(key, fact, delivery)
                for earlier in key.facts.values():
                    subject.fold.add(earlier)
        for one in (subject, *subject.claimants):
            one.fold.add(fact)
            self._publish(one, fact, delivery)

    def _named(self, name: str) -> _Subject:
        if name not in self._subjects:
            self._subjects[name] = _Subject(name)
        return self._subjects[name]

    def _publish(self, subject: _Subject, fact: Fact, delivery: Delivery) -> None:
        state, cause = subject.state(), events.Cause(fact.event_id, fact.event_type, delivery.origin)
        if state and (record := events.next_version(subject.last, state, cause, delivery, delivery.received_at)):
            subject.last = state
            self.records.append(record)
