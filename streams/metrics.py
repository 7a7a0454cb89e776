"""The worker's metrics. Labels come from fixed lists, never from a delivery."""

from collections import Counter as Tally

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from fiscalstream.logs import Sparingly
from fiscalstream.times import to_millis
from fiscalstream.vendor.values import Why
from streams.agent.step import Step

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
_TOPIC_OF = {"notice": "notices", "dead": "dead-letters"}


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, "fiscalstream", "worker", registry=registry)

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, (), "fiscalstream", "worker", registry=registry)

        self.serving = gauge("serving", "1 while restored and in touch with the group.")
        self.partitions = gauge("partitions", "Partitions that this worker owns.")
        self.lag = gauge("lag_records", "Records of its deliveries partitions that are not done yet.")
        self.restore_remaining = gauge("restore_remaining_rows", "Changelog rows still to be restored.")
        self.progress = gauge("last_progress_timestamp_seconds", "When it last moved on, or had nothing to do.")
        self.rebalances = counter("rebalances", "Times that it has been given its partitions.")
        self._published = counter("published", "New records, by topic.", "topic")
        self._duplicates = counter("duplicates", "Deliveries dropped as already seen.")
        self._replayed = counter("replayed", "Rows found again after a crash or a rebalance.")
        self._dead_letters = counter("dead_letters", "New dead letters, by reason.", "reason")
        self._latency = Histogram(
            "fiscalstream_worker_publication_seconds",
            "From a delivery's receipt to the broker's confirming its record.",
            buckets=_BUCKETS,
            registry=registry,
        )
        for why in Why:
            self._dead_letters.labels(why)
        for topic in ("status", *_TOPIC_OF.values()):
            self._published.labels(topic)
        self._log = Sparingly()

    def settled(self, step: Step, now: float) -> None:
        self._duplicates.inc(step.outcomes["duplicate"])
        self._replayed.inc(step.outcomes["replayed"])
        published: Tally[str] = Tally()
        for rows in step.rows.values():
            for row in rows:
                if row.record:
                    self._latency.observe(max(0.0, now - to_millis(row.delivery.received_at) / 1000))
                elif row.type == "dead":
                    self._dead_letters.labels(row.reason).inc()
                    self._log.warn(f"A dead letter ({row.reason}): see `fiscalstream dead-letters list`")
                else:
                    continue
                published[_TOPIC_OF.get(row.type, "status")] += 1
        for topic, count in published.items():
            self._published.labels(topic).inc(count)
