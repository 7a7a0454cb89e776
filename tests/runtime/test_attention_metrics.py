"""The metrics of attention and of issuers, with no broker."""

import asyncio
from collections import Counter
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from fiscalstream import simulator
from fiscalstream.delivery import Delivery
from fiscalstream.errors import TryAgainError
from fiscalstream.hosting import running
from fiscalstream.simulator.live import happening_now
from fiscalstream.times import write_time
from streams.runtime import attention_metrics, issuer_metrics
from streams.runtime.assignment import Assignment
from streams.runtime.issuer_metrics import IssuerMetrics
from streams.store.row import decode
from streams.web.access.caller import API_TOKEN
from tests.support.in_process import InProcessStack
from tests.support.table import TOPICS, Table


@pytest.fixture
async def stack(tmp_path):
    async with InProcessStack(tmp_path) as stack:
        await stack.play(simulator.day(60, seed=5).webhooks)
        yield stack


async def refresh(worker, queries=None):
    context = worker.context
    await context.metrics.attention.refresh(context.membership, queries or context.queries_for(API_TOKEN))


async def summed(stack, name="entries"):
    """Over the /metrics of all workers."""
    counts = Counter()
    for worker in stack.workers:
        for family in text_string_to_metric_families((await stack.get(worker, "/metrics"))[1]):
            if family.name == f"fiscalstream_attention_{name}":
                counts.update({sample.labels["why"]: sample.value for sample in family.samples})
    return +counts


class Failing:
    def __init__(self, error=None):
        self.error, self.calls = error, 0

    async def attention_totals(self):
        self.calls += 1
        if self.error:
            raise self.error
        await asyncio.Event().wait()


async def test_the_workers_counts_add_up_to_the_list_before_and_after_a_hand_over(stack):
    listed = await stack.listing("/v1/attention")
    overdue = Counter(item["why"] for item in listed if item["due"] and item["due"] < write_time(datetime.now(UTC)))
    assert 0 < overdue.total() < len(listed)
    for _ in range(2):
        for worker in stack.workers:
            await refresh(worker)
        assert await summed(stack) == Counter(item["why"] for item in listed)
        assert await summed(stack, "overdue_entries") == overdue
        first, second = (worker.context.membership for worker in stack.workers)
        owners = {first.url: second.assignment.actives, second.url: first.assignment.actives}
        for membership in (first, second):
            membership.assign(Assignment(actives=owners[membership.url], owners=owners))
            membership.running = membership.assignment.actives


async def test_a_scrape_gets_the_last_count_while_counting_fails_hangs_or_waits_for_a_rebalance(stack, monkeypatch):
    monkeypatch.setattr(attention_metrics, "_EVERY_SECONDS", 0)
    monkeypatch.setattr(attention_metrics, "_REST_FACTOR", 0)
    await refresh(stack.worker)
    before = await summed(stack)
    failing = [Failing(TryAgainError("partitions are moving")), Failing(KeyError()), Failing()]
    for queries in failing[:2]:
        await refresh(stack.worker, queries)
    async with running(refresh(stack.worker, failing[2])):
        assert await summed(stack) == before != {}
    stack.worker.context.membership.revoke()
    await refresh(stack.worker, failing[0])
    assert (await summed(stack), [queries.calls for queries in failing]) == (before, [1, 1, 1])


async def test_it_counts_once_a_minute_however_often_it_is_asked(stack):
    await refresh(stack.worker)
    await refresh(stack.worker, again := Failing(KeyError()))
    assert again.calls == 0


def result(company, name, event_type="cte.authorized", origin="webhook"):
    webhook = happening_now(event_type, name)
    body = webhook.body.replace(b'"7001"', f'"{company}"'.encode())
    return Delivery(body, "shop", event_type, webhook.event_id)._replace(origin=origin)


async def results_by_company(directory, deliveries):
    table, metrics = Table(directory), IssuerMetrics()
    await table.run(*deliveries)
    metrics.count(decode(record.value) for record in table.read(TOPICS.rows))
    table.store.close()
    return {sample.labels["company_id"]: sample.value for family in metrics.collect() for sample in family.samples}


async def test_an_issuers_results_leave_out_repeats_imports_and_notices(tmp_path):
    first = result(1, "A", "invoice.authorized")
    others = [result(1, "B"), result(2, "C"), result(3, "D", origin="import"), result(1, "E", "email.sent")]
    assert await results_by_company(tmp_path, [first, first, *others]) == {"": 0, "1": 2, "2": 1}


async def test_issuers_past_the_limit_share_one_series(tmp_path, monkeypatch):
    monkeypatch.setattr(issuer_metrics, "MOST_ISSUERS", 2)
    counts = await results_by_company(tmp_path, [result(company, name) for company in range(5) for name in "AB"])
    assert sorted(counts.values()) == [2, 2, 6]
    assert counts[""] == 6
