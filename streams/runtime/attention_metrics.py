"""The size of the attention list, as metrics.

Counting it asks every worker, so it is done beside the scrapes, which only read the last count. One worker counts for
the whole installation, and the others show no number: a sum over all of them is right.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from typing import Protocol

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from fiscalstream.errors import TryAgainError
from fiscalstream.logs import RateLimitedLog
from fiscalstream.models import ATTENTION_REASONS
from streams.runtime.membership import Membership

_Totals = tuple[Counter[str], Counter[str]]  # by reason: all entries, and the overdue ones
_COUNTING_PARTITION = 0  # its owner counts
_EVERY_SECONDS = 60
_REST_FACTOR = 20  # a long list is counted less often, so that it takes a twentieth of the time at most


class _Queries(Protocol):
    async def attention_totals(self) -> _Totals: ...


class AttentionMetrics(Collector):
    def __init__(self) -> None:
        self._counts: _Totals | None = None
        self._counted_at = 0.0
        self._next_count = float("-inf")
        self._log = RateLimitedLog(600)

    async def track(self, membership: Membership, queries: _Queries) -> None:
        while True:
            await self.refresh(membership, queries)
            await asyncio.sleep(1)

    async def refresh(self, membership: Membership, queries: _Queries) -> None:
        """Counts, if that is due and this worker's job. The last count stands while partitions move or are restored."""
        started = time.monotonic()
        if _COUNTING_PARTITION not in membership.assignment.actives:
            self._counts, self._next_count = None, started
        elif started >= self._next_count and membership.serves([_COUNTING_PARTITION]):
            try:
                self._counts = await queries.attention_totals()
                self._counted_at = time.time()
            except TryAgainError:
                return
            except Exception as error:  # no metric is worth stopping a worker for
                self._log.warn("The attention list cannot be counted", error=error)
            self._next_count = started + max(_EVERY_SECONDS, _REST_FACTOR * (time.monotonic() - started))

    def collect(self) -> Iterator[GaugeMetricFamily]:
        if self._counts is None:
            return
        meanings = {"entries": "Entries that need attention, by reason.", "overdue_entries": "Those past their time."}
        for (name, meaning), counts in zip(meanings.items(), self._counts, strict=True):
            family = GaugeMetricFamily(f"fiscalstream_attention_{name}", meaning, labels=["why"])
            for why in ATTENTION_REASONS:
                family.add_metric([why], counts[why])
            yield family
        yield GaugeMetricFamily(
            "fiscalstream_attention_counted_timestamp_seconds", "When they were counted.", self._counted_at
        )
