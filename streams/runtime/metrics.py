"""The worker's metrics. Labels come from fixed lists, but for those of `issuer_metrics.py`, whose number is limited."""

import time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fiscalstream.logs import RateLimitedLog
from fiscalstream.tffiscal.values import Why
from fiscalstream.times import to_millis
from streams.processor.processor import Processor
from streams.runtime.attention_metrics import AttentionMetrics
from streams.runtime.issuer_metrics import IssuerMetrics

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.attention, self._issuers = AttentionMetrics(), IssuerMetrics()
        registry.register(self.attention)
        registry.register(self._issuers)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "fiscalstream", "worker", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "fiscalstream", "worker", registry=registry)

        self.serving = gauge("serving", "1 while it has the lease and runs all of its partitions.")
        self.partitions = gauge("partitions", "Partitions that this worker owns.")
        self.standbys = gauge("standby_partitions", "Partitions that it keeps a standby copy of.")
        self.standby_lag = gauge("standby_lag_rows", "Changelog rows that its standbys lack.")
        self.lag = gauge(
            "lag_records", "Records of its deliveries partitions that are not done yet, and rows to restore."
        )
        self.restore_remaining = gauge("restore_remaining_rows", "Changelog rows still to be restored.")
        self.topic_faults = gauge("topic_faults", "Faults of the topics, such as a retention or lost records.")
        self.progress = gauge("last_progress_timestamp_seconds", "When it last moved on, or had nothing to do.")
        self.waits = gauge("waits", "Requests that wait for a document or for a page of changes.")
        self.streams = gauge("streams", "Open streams of server-sent events.")
        self.rebalances = counter("rebalances", "Times that it has been given its partitions.")
        published = counter("published", "New records, by topic.", "topic")
        self._published = {topic: published.labels(topic) for topic in ("status", "notices", "dead-letters")}
        self._counted = {
            "duplicate": counter("duplicates", "Deliveries dropped as already seen."),
            "replayed": counter("replayed", "Rows found again after a crash or a rebalance."),
        }
        self._dead_letters = counter("dead_letters", "New dead letters, by reason.", "reason")
        self._latency = Histogram(
            "fiscalstream_worker_publication_seconds",
            "From a delivery's receipt to the broker's confirming its record.",
            buckets=_BUCKETS,
            registry=registry,
        )
        for why in Why:
            self._dead_letters.labels(why)
        self._log = RateLimitedLog()

    def settled(self, processor: Processor) -> None:
        now = time.time()
        for name, count in processor.counts.items():
            self._counted[name].inc(count)
        rows = [row for written in processor.batch.rows.values() for row in written]
        self._issuers.count(rows)
        published = [row for row in rows if row.record]
        for row in published:  # another machine's clock may be ahead
            self._latency.observe(max(0, now - to_millis(row.delivery.received_at) / 1000))
        notices = sum([row.type == "notice" for row in published])
        self._published["status"].inc(len(published) - notices)
        self._published["notices"].inc(notices)
        for reason in [row.reason for row in rows if row.type == "dead"]:
            self._published["dead-letters"].inc()
            self._dead_letters.labels(reason).inc()
            self._log.warn(f"A dead letter ({reason}): see `fiscalstream dead-letters list`")
