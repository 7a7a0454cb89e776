"""What the figures are held to. Every target is an upper limit."""

from typing import NamedTuple

from benchmarks.parts.queries import LOOK_UPS, PAGES
from benchmarks.results import Results


class Target(NamedTuple):
    label: str
    limit: float
    figure: str
    divisor: str | None = None

    @property
    def part(self) -> str:
        return self.figure.partition(".")[0]

    def value(self, results: Results) -> float:
        return results[self.figure] / (results[self.divisor] if self.divisor else 1)

    def verdict(self, results: Results) -> str:
        return "met" if self.value(results) <= self.limit else "missed"


QUERIES = LOOK_UPS | {name: "First page by " + " and ".join(filters) for name, filters in PAGES.items()}
_OURS, _BASE = "workers.ours.cpu_us", "scale.base.cpu_us"
TARGETS = (
    Target("Worker CPU ÷ textbook Faust on the small job", 0.25, _OURS, "workers.faust.cpu_us"),
    Target("Worker CPU ÷ Quix Streams on the small job", 2, _OURS, "workers.quix.cpu_us"),
    Target("Worker CPU ÷ Quix Streams on the whole job", 1, _OURS, "workers.quix_whole.cpu_us"),
    Target("Restore CPU ÷ processing", 0.33, "workers.restore.cpu_us", _OURS),
    Target("Worker's disk per delivery, bytes", 2500, "workers.disk.worker_bytes"),
    Target("Kafka's disk per delivery in full batches, bytes", 1500, "workers.disk.kafka_bytes"),
    Target("Worker's peak memory, MiB", 300, "workers.ours.peak_mib"),
    Target("Worker CPU at ten times the documents, ratio", 1.25, "scale.tenfold.cpu_us", _BASE),
    Target("Worker CPU for one huge document ÷ ordinary traffic", 2, "scale.one_document.cpu_us", _BASE),
    Target("Worker's peak memory at ten times the documents, MiB", 300, "scale.tenfold.peak_mib"),
    Target("Worker's peak memory restoring those, MiB", 300, "scale.tenfold_restore.peak_mib"),
    Target("Worker's peak memory with one huge document, MiB", 300, "scale.one_document.peak_mib"),
    Target("Ingress CPU ÷ bare aiohttp", 2, "ingress.ours.cpu_us", "ingress.aiohttp.cpu_us"),
    Target("Ingress's peak memory, MiB", 100, "ingress.ours.peak_mib"),
    Target("p99 to the status record at 200 a second, ms", 100, "latency.at_200.status_p99_ms"),
    Target("Backlog's growth at 2,200 a second, % of arrivals", 1, "latency.at_2200.growth_percent"),
    Target("Idle ingress, % of a core", 2, "latency.idle.ingress_percent"),
    Target("Idle worker, % of a core", 2, "latency.idle.worker_percent"),
    *(
        Target(
            f"{label}: p99 at ten times the documents, ratio",
            2,
            f"queries.large.{name}_p99_ms",
            f"queries.small.{name}_p99_ms",
        )
        for name, label in QUERIES.items()
    ),
    Target("Worker's peak memory through that load and those queries, MiB", 300, "queries.large.peak_mib"),
    Target("Worker's peak memory through a month's export, MiB", 300, "export.month.peak_mib"),
    Target("Longest wait for a status record during the export, ms", 1000, "export.month.status_max_ms"),
)
