"""Many stories, delivered as TF Fiscal does: at least once and in no order."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import chain, count, repeat
from random import Random
from typing import NamedTuple

from fiscalstream import subjects
from fiscalstream.simulator.paper import Paper
from fiscalstream.simulator.stories import PLOTS, SUBSTITUTE, SUBSTITUTED, Outcome, Story
from fiscalstream.simulator.webhook import Webhook
from fiscalstream.tffiscal.catalogue import EVENT_TYPES

# Invented, with the second in the form that holds letters.
_COMPANIES = (("7001", "11222333000181"), ("7002", "12ABC34501DE35"))
_SUPPLIER = "", "99888777000100"
_START = datetime(2026, 12, 10, 11, tzinfo=UTC)
_SPAN = timedelta(hours=10)


class Day(NamedTuple):
    stories: list[Story]
    webhooks: list[Webhook]  # in the order of arrival, repeats included
    outcomes: dict[str, Outcome]  # by subject
    notices: set[str]  # their keys


def day(documents: int = 200, *, seed: int = 1, app: str = "shop", start: datetime = _START, first: int = 1) -> Day:
    """The same arguments give the same day. From 32 documents on, it holds all 31 event types."""
    told = list(stories(documents, seed=seed, app=app, start=start, first=first))
    webhooks = list(shuffled(told, seed=seed))
    notices = {subjects.join(app, w.event_id) for w in webhooks if EVENT_TYPES[w.event_type].becomes == "notice"}
    return Day(told, webhooks, {story.subject: story.outcome for story in told if story.outcome}, notices)


def stories(
    documents: int, *, seed: int = 1, app: str = "shop", start: datetime = _START, first: int = 1
) -> Iterator[Story]:
    """One story of every kind and then a shop's usual mix, issued over ten hours from `start`.

    Ids and numbers count from `first`. Calls whose `first` lie twice `documents` apart share none.
    """
    chance, ids = Random(seed), count(1950000000000000 + 10 * first)
    numbers: defaultdict[object, Iterator[int]] = defaultdict(lambda: count(first))
    weights = [plot.weight for plot in PLOTS]
    plots = chain(PLOTS, chain.from_iterable(chance.choices(PLOTS, weights, k=64) for _ in repeat(None)))
    substitute: Paper | None = None
    for n in range(documents):
        plot = SUBSTITUTE if substitute else next(plots)
        company = _SUPPLIER if plot.is_key_only else _COMPANIES[chance.random() < 0.2]
        issued = (start.astimezone(UTC) + _SPAN * n / documents).replace(microsecond=0)
        paper = substitute or Paper(plot.kind, *company, first + n, issued, numbers[company, plot.kind], ids, chance)
        substitute = replace(paper, serial=paper.serial + 1) if plot is SUBSTITUTED else None
        paper.substitute = substitute.key if substitute else None
        webhooks, outcome = plot.tell(paper)
        names = (paper.key,) if plot.is_key_only else (paper.company_id, paper.id)
        yield Story(plot.name, subjects.join(app, plot.kind, *names), paper.key, webhooks, outcome)


def shuffled(told: Iterable[Story], *, seed: int = 1, lateness: int = 200, repeats: float = 0.1) -> Iterator[Webhook]:
    """Each webhook up to `lateness` stories late, and each attempt followed by another with chance `repeats`."""
    chance = Random(seed)
    due: list[tuple[float, Webhook]] = []
    for n, story in enumerate(told):
        for webhook in story.webhooks:
            heapq.heappush(due, (n + chance.uniform(0, lateness), webhook))
            while chance.random() < repeats:
                heapq.heappush(due, (n + chance.uniform(0, lateness), webhook))
        while due and due[0][0] <= n:
            yield heapq.heappop(due)[1]
    yield from (webhook for _, webhook in sorted(due))


def sample(event_type: str, *, app: str = "shop", start: datetime = _START, first: int = 1) -> tuple[Story, Webhook]:
    """A webhook of any type in the catalogue, and the story that it is from. Raises KeyError for another."""
    for story in stories(len(PLOTS) + 1, app=app, start=start, first=first):
        for webhook in story.webhooks:
            if webhook.event_type == event_type:
                return story, webhook
    raise KeyError(event_type)
