"""How many results each issuer has had, so that one that goes silent can be noticed.

An issuer is named by its company's id at TF Fiscal and never by its tax id: a CPF is personal data, and /metrics needs
no token. A result is counted by the one worker that applies it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from fiscalstream import subjects
from streams.store.row import Row

MOST_ISSUERS = 1000
_OTHERS = ("", "")


class IssuerMetrics(Collector):
    def __init__(self) -> None:
        self._results = Counter({_OTHERS: 0})

    def count(self, rows: Iterable[Row]) -> None:
        """Only new results that TF Fiscal has sent. An import does not show that an issuer is still heard from."""
        results = self._results
        names = [row.subject for row in rows if row.type == "event" and row.delivery.origin == "webhook"]
        parents = [name.rpartition("/")[0] for name in names]
        one_of_each = dict(zip(parents, names, strict=True))  # subjects that differ only in their id have one issuer
        for parent, count in Counter(parents).items():
            if isinstance(subject := subjects.parse(one_of_each[parent]), subjects.DocumentSubject):
                issuer = subject.app, subjects.join(subject.company_id)
                results[issuer if len(results) <= MOST_ISSUERS or issuer in results else _OTHERS] += count

    def collect(self) -> Iterator[CounterMetricFamily]:
        meaning = f"New results by webhook. Past {MOST_ISSUERS} issuers, the rest count under empty labels."
        family = CounterMetricFamily("fiscalstream_worker_results", meaning, labels=["app", "company_id"])
        for issuer, n in self._results.items():
            family.add_metric(issuer, n)
        yield family
