"""The archiver's metrics. No label takes its value from a document or a link."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

_PREFIX = "fiscalstream_archiver"


class Metrics:
    def __init__(self, reasons: Iterable[str]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.stored = Counter(f"{_PREFIX}_stored", "Files checked and stored.", ["kind"], registry=registry)
        self.refused = Counter(f"{_PREFIX}_refused", "Links given up on.", ["reason"], registry=registry)
        self.retries = Counter(f"{_PREFIX}_retries", "Failures that will be tried again.", registry=registry)
        for kind in ("xml", "pdf"):
            self.stored.labels(kind)
        for reason in reasons:
            self.refused.labels(reason)

    def gauge(self, name: str, meaning: str, value: Callable[[], float]) -> None:
        Gauge(f"{_PREFIX}_{name}", meaning, registry=self.registry).set_function(value)
