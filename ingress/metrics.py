"""The ingress's metrics. No label takes its value from a request."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from ingress.async_queue import AsyncDiskQueue
from ingress.sink import Sink

# What can become of a request, and its answer.
OUTCOMES = {
    "published": 200,
    "spooled": 200,
    "verify": 200,
    "quarantined_token": 202,
    "quarantined_signature": 202,
    "quarantined_clock": 202,
    "refused_token": 401,
    "refused_signature": 401,
    "refused_clock": 401,
    "refused_replay": 401,
    "unknown_app": 404,
    "wrong_path": 404,
    "wrong_method": 405,
    "too_slow": 408,
    "too_large": 413,
    "overloaded": 503,
    "not_stored": 503,
}
# A success resets an app's count of failures. An unknown app has none, so its count expires after this long.
UNKNOWN_APP_SECONDS = 3600


class Metrics(Collector):
    """Counts in plain dictionaries, which cost a request a fraction of what a labelled Counter does."""

    def __init__(
        self,
        apps: Iterable[str],
        sink: Sink,
        spool: AsyncDiskQueue[Any, Any, Any],
        quarantine: AsyncDiskQueue[Any, Any, Any],
    ) -> None:
        self._sink, self._spool, self._quarantine = sink, spool, quarantine
        self._last = dict.fromkeys(apps, 0.0)
        self._failures = dict.fromkeys([*self._last, ""], 0)
        self._unknown_app_until = 0.0
        self._outcomes = Counter({(app, name): 0 for app in self._last for name in OUTCOMES})
        self._events: Counter[tuple[str, str]] = Counter()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def answered(self, app: str, outcome: str, names_an_event: bool) -> None:
        """`app` is empty where the request fits none that we know. Without the event header it is not TF Fiscal's."""
        self._outcomes[app, outcome] += 1
        if names_an_event:
            if not app:
                self._expire_unknown_app()
                self._unknown_app_until = time.monotonic() + UNKNOWN_APP_SECONDS
            self._failures[app] = 0 if OUTCOMES[outcome] < 300 else self._failures[app] + 1

    def stored(self, app: str, event_type: str, now: float) -> None:
        self._events[app, event_type if event_type in EVENT_TYPES else "other"] += 1
        self._last[app] = now

    def _expire_unknown_app(self) -> None:
        if time.monotonic() >= self._unknown_app_until:
            self._failures[""] = 0

    def collect(self) -> Iterator[Metric]:
        self._expire_unknown_app()
        for name, meaning, label, counts in (
            ("deliveries", "Webhook requests, by what became of them.", "outcome", self._outcomes),
            ("events", "Deliveries stored, repeats included, by event type.", "event_type", self._events),
        ):
            counter = CounterMetricFamily(f"fiscalstream_ingress_{name}", meaning, labels=["app", label])
            for labels, count in counts.items():
                counter.add_metric(labels, count)
            yield counter
        for name, meaning, by_app in (
            (
                "consecutive_failures",
                "Answers since the last 2xx. TF Fiscal gives up at ten.",
                self._failures,
            ),
            (
                "last_delivery_timestamp_seconds",
                "When the last was stored; 0 if none since start.",
                self._last,
            ),
        ):
            gauge = GaugeMetricFamily(f"fiscalstream_ingress_{name}", meaning, labels=["app"])
            for app, value in by_app.items():
                gauge.add_metric([app], value)
            yield gauge
        connected = float(self._sink.is_connected)
        yield GaugeMetricFamily("fiscalstream_ingress_kafka_connected", "1 unless spooling.", connected)
        target = self._sink.installation
        info = GaugeMetricFamily(
            "fiscalstream_ingress_target_info", "Where it publishes.", labels=["installation", "topic"]
        )
        info.add_metric([target.id, target.topics.deliveries] if target else ["", ""], 1)
        yield info
        writable = float(self._spool.is_writable and self._quarantine.is_writable)
        yield GaugeMetricFamily("fiscalstream_ingress_disk_writable", "0 while its disk refuses writes.", writable)
        for name, queue in (("spool", self._spool), ("quarantine", self._quarantine)):
            prefix = f"fiscalstream_ingress_{name}"
            yield GaugeMetricFamily(f"{prefix}_deliveries", f"Deliveries in the {name}.", queue.depth)
            yield GaugeMetricFamily(f"{prefix}_bytes", f"Disk that the {name} takes.", queue.size)
            yield GaugeMetricFamily(f"{prefix}_limit_bytes", f"Disk that the {name} may take.", queue.limit)
