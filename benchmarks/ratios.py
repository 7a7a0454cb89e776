"""Figures divided by one another: ours by a peer's, and at a large size by a small one."""

from typing import NamedTuple

from benchmarks.parts.queries import LOOK_UPS, PAGES
from benchmarks.results import Results


class Ratio(NamedTuple):
    label: str
    figure: str
    divisor: str

    @property
    def part(self) -> str:
        return self.figure.partition(".")[0]

    def value(self, results: Results) -> float:
        return results[self.figure] / results[self.divisor]


QUERIES = LOOK_UPS | {name: "First page by " + " and ".join(filters) for name, filters in PAGES.items()}
_OURS, _BASE = "workers.ours.cpu_us", "scale.base.cpu_us"
RATIOS = (
    Ratio("Worker CPU ÷ textbook Faust on the small job", _OURS, "workers.faust.cpu_us"),
    Ratio("Worker CPU ÷ Quix Streams on the small job", _OURS, "workers.quix.cpu_us"),
    Ratio("Worker CPU ÷ Quix Streams on the whole job", _OURS, "workers.quix_whole.cpu_us"),
    Ratio("Restore CPU ÷ processing", "workers.restore.cpu_us", _OURS),
    Ratio("Worker CPU at ten times the documents ÷ the smaller size", "scale.tenfold.cpu_us", _BASE),
    Ratio("Worker CPU for one huge document ÷ ordinary traffic", "scale.one_document.cpu_us", _BASE),
    Ratio("Ingress CPU ÷ bare aiohttp", "ingress.ours.cpu_us", "ingress.aiohttp.cpu_us"),
    *(
        Ratio(
            f"{label}: p99 at ten times the documents ÷ the smaller size",
            f"queries.large.{name}_p99_ms",
            f"queries.small.{name}_p99_ms",
        )
        for name, label in QUERIES.items()
    ),
)
