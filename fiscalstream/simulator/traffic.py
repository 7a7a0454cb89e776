"""Many cases, delivered as TF Fiscal does: at least once and in no order."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, count, repeat
from random import Random
from typing import TYPE_CHECKING, NamedTuple

from fiscalstream import subjects
from fiscalstream.simulator.fake_document import FakeDocument
from fiscalstream.simulator.scenarios import SCENARIOS, SUBSTITUTE, SUBSTITUTED, Case, Outcome
from fiscalstream.simulator.webhook import Webhook
from fiscalstream.tffiscal.catalogue import EVENT_TYPES

if TYPE_CHECKING:
    from fiscalstream.simulator.company import Company

# Invented. The second is an alphanumeric CNPJ.
_COMPANIES = (("7001", "11222333000181"), ("7002", "12ABC34501DE35"))
_SUPPLIER = "", "99888777000100"
_START = datetime(2026, 12, 10, 11, tzinfo=UTC)
_SPAN = timedelta(hours=10)


class Day(NamedTuple):
    cases: list[Case]
    webhooks: list[Webhook]  # in the order of arrival, repeats included
    outcomes: dict[str, Outcome]  # by subject
    notices: set[str]  # their keys


def day(
    documents: int = 200,
    *,
    seed: int = 1,
    app: str = "shop",
    start: datetime = _START,
    first: int = 1,
    files: str | None = None,
    company: "Company | None" = None,
) -> Day:
    """The same arguments give the same day. From 32 documents on, it holds all 31 event types."""
    played = list(cases(documents, seed=seed, app=app, start=start, first=first, files=files, company=company))
    webhooks = list(shuffled(played, seed=seed))
    notices = {subjects.join(app, w.event_id) for w in webhooks if EVENT_TYPES[w.event_type].becomes == "notice"}
    return Day(played, webhooks, {case.subject: case.outcome for case in played if case.outcome}, notices)


def cases(
    documents: int,
    *,
    seed: int = 1,
    app: str = "shop",
    start: datetime = _START,
    first: int = 1,
    files: str | None = None,
    company: "Company | None" = None,
) -> Iterator[Case]:
    """One case of every scenario and then a shop's usual mix, issued over ten hours from `start`.

    Ids and numbers count from `first`. Two calls share none if their `first` differ by twice `documents`.
    Links lead to the FileServer whose URL is `files`, or else nowhere. The issuer is `company`, or else one of
    two invented ones.
    """
    chance, ids = Random(seed), count(1950000000000000 + 10 * first)
    numbers: defaultdict[object, Iterator[int]] = defaultdict(lambda: count(first))
    weights = [scenario.weight for scenario in SCENARIOS]
    scenarios = chain(SCENARIOS, chain.from_iterable(chance.choices(SCENARIOS, weights, k=64) for _ in repeat(None)))
    issuers = ((company.id, company.tax_id),) * 2 if company else _COMPANIES
    substitute: FakeDocument | None = None
    for n in range(documents):
        scenario = SUBSTITUTE if substitute else next(scenarios)
        issuer = _SUPPLIER if scenario.is_key_only else issuers[chance.random() < 0.2]
        issued = (start.astimezone(UTC) + _SPAN * n / documents).replace(microsecond=0)
        document = substitute or FakeDocument(
            scenario.kind, *issuer, first + n, issued, numbers[issuer, scenario.kind], ids, chance, files=files
        )
        substitute = replace(document, serial=document.serial + 1) if scenario is SUBSTITUTED else None
        document.substitute = substitute.key if substitute else None
        webhooks, outcome = scenario.play(document)
        names = (document.key,) if scenario.is_key_only else (document.company_id, document.id)
        yield Case(scenario.name, subjects.join(app, scenario.kind, *names), document.key, webhooks, outcome)


def shuffled(played: Iterable[Case], *, seed: int = 1, lateness: int = 200, repeats: float = 0.1) -> Iterator[Webhook]:
    """Each webhook up to `lateness` cases late, and each attempt followed by another with chance `repeats`."""
    chance = Random(seed)
    due: list[tuple[float, Webhook]] = []
    for n, case in enumerate(played):
        for webhook in case.webhooks:
            heapq.heappush(due, (n + chance.uniform(0, lateness), webhook))
            while chance.random() < repeats:
                heapq.heappush(due, (n + chance.uniform(0, lateness), webhook))
        while due and due[0][0] <= n:
            yield heapq.heappop(due)[1]
    yield from (webhook for _, webhook in sorted(due))


def sample(event_type: str, *, app: str = "shop", start: datetime = _START, first: int = 1) -> tuple[Case, Webhook]:
    """A webhook of any type in the catalogue, and the case that it is from. Raises KeyError for another."""
    for case in cases(len(SCENARIOS) + 1, app=app, start=start, first=first):
        for webhook in case.webhooks:
            if webhook.event_type == event_type:
                return case, webhook
    raise KeyError(event_type)
