"""`simulator.changes` and `Company`, against the worker's own processor."""

from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from random import Random

import pytest

from fiscalstream import BadRequestError, simulator
from fiscalstream.models import StatusEvent
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.times import from_millis
from tests.support import build
from tests.support.random_facts import random_facts
from tests.support.table import TOPICS, Table

COMPANY = simulator.Company("4711", tax_id="12.abc.345/01de-35")


class InOrderOfSending(Table):
    def __init__(self, directory):
        self.changes = []
        super().__init__(directory)

    def append(self, topic, partition, key, value, headers):
        if topic == TOPICS.status:
            self.changes.append(StatusEvent.model_validate_json(value).data)
        return super().append(topic, partition, key, value, headers)


def by_subject(changes):
    """Each subject's stay in order. Kafka has none between subjects."""
    return sorted(changes, key=lambda change: change.document.subject)


async def both(table, webhooks, app):
    """What the simulator gives, having checked that the processor publishes the same."""
    now, before = from_millis(table.clock), len(table.changes)
    for one in webhooks:
        await table.run(build.delivery(one.body, one.event_id, one.event_type, app=app, received_at=now))
    simulated = simulator.changes(webhooks, app=app, at=datetime.fromisoformat(now))
    assert by_subject(simulated) == by_subject(table.changes[before:]), app
    return simulated


async def test_changes_are_those_that_the_processor_publishes_for_any_webhooks(tmp_path):
    table, seen = InOrderOfSending(tmp_path), Counter()
    for seed in range(80):
        chance = Random(seed)
        kind = chance.choice(["nfe", None])
        # The documents draw on the same few access keys.
        facts = [one for name in ("D1", "D2") for one in random_facts(chance, kind, name=name)]
        webhooks = [build.webhook(one) for one in facts + chance.sample(facts, len(facts) // 3)]
        chance.shuffle(webhooks)
        webhooks.append(build.webhook(build.verdict("last", build.key(1), "REJECTED", build.at(12))))
        changes = await both(table, webhooks, f"seed{seed}")
        seen.update(change.document.status for change in changes)
        by_key = Counter(one.cause.event_id for one in changes if one.cause.event_type == "invoice.verify.completed")
        seen["one verdict changed two documents"] += max(by_key.values(), default=0) > 1
    assert len(seen) == 9  # that, and every status that a webhook can bring
    assert min(seen.values()) >= 5


async def test_a_day_of_ones_own_company_ends_as_its_scenarios_say(tmp_path):
    day = simulator.day(40, seed=2, app="loja", company=COMPANY)
    last = {
        change.document.subject: change.document
        for change in await both(InOrderOfSending(tmp_path), day.webhooks, "loja")
    }
    documents = [document for document in last.values() if document.status != "merged"]
    assert {one.subject: (one.status, one.clearance, tuple(one.flags)) for one in documents} == day.outcomes
    assert {(one.company_id, one.issuer_tax_id) for one in documents if one.id} == {("4711", "12ABC34501DE35")}


@pytest.mark.parametrize("tax_id", ["12ABC34501DE35", "00012345678909"])
def test_every_event_type_is_about_the_named_document_of_the_company(tax_id):
    company = simulator.Company("a/b", tax_id=tax_id.removeprefix("000"))
    for name, event in EVENT_TYPES.items():
        before = ["invoice.authorized"] if event.becomes == "keyed" else []
        webhooks = company.webhooks("pedido nº 1", *before, name)
        changes = simulator.changes(webhooks)
        assert (webhooks[-1].event_type, len(changes)) == (name, len(before) + (event.becomes != "notice"))
        for document in (change.document for change in changes):
            assert (document.company_id, document.id, document.issuer_tax_id) == ("a/b", "pedido nº 1", tax_id)
            assert document.flags == []


@pytest.mark.parametrize("is_one_call", [True, False])
def test_events_count_in_the_order_in_which_they_were_made(is_one_call):
    types = [
        f"nfse.{step}" for step in ("authorized", "cancel_requested", "cancel_denied", "cancel_requested", "canceled")
    ]
    calls = [types] if is_one_call else [types[:4], types[4:]]
    webhooks = [webhook for call in calls for webhook in COMPANY.webhooks("OS-1", *call)]
    documents = [change.document for change in simulator.changes(webhooks)]
    assert [one.status for one in documents] == ["authorized", "cancel_pending"] * 2 + ["canceled"]
    assert (documents[-1].flags, documents[-1].other_keys) == ([], [])
    assert documents[-1].canceled_at <= datetime.now(UTC)


def test_a_time_and_a_reason_are_the_callers_own():
    at = datetime(2025, 3, 31, 23, 30, tzinfo=timezone(timedelta(hours=-3)))
    webhooks = COMPANY.webhooks("1", "nfce.authorized", "nfce.cancel_rejected", reason="573 - Duplicidade", at=at)
    authorized, refused = (change.document for change in simulator.changes(webhooks))
    assert (authorized.month, authorized.authorized_at, authorized.flags) == ("2025-03", at, [])
    assert (refused.cancel_refusal.code, refused.flags) == ("573", ["possibly_canceled"])


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: simulator.Company("1", tax_id="11222333000182"), "check digits are wrong"),
        (lambda: simulator.Company(4711, tax_id="11222333000181"), "a company's id is not valid: give a string"),
        (lambda: COMPANY.webhooks("x" * 257, "cte.authorized"), "a document's id is not valid"),
        (lambda: COMPANY.webhooks("invoice.authorized"), "no event type is given"),
        (lambda: COMPANY.webhooks("1", "nfe.authorized"), "did you mean invoice.authorized"),
        (lambda: COMPANY.webhooks("1", "cte.canceled", reason="1 - a"), "only a rejection or a refusal"),
        (lambda: simulator.changes([simulator.Webhook("cte.authorized", "1", b"{")]), "index 0 .* dead letter"),
        (
            lambda: simulator.changes(build.webhook(build.result(1, status)) for status in ("Negada", "Autorizada")),
            r"index 1 would become a dead letter \(conflicting_event\)",
        ),
    ],
)
def test_a_mistake_is_named_with_its_fix(mistake, fix):
    with pytest.raises(BadRequestError, match=fix):
        mistake()
