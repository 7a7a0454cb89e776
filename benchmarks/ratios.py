"""CPU figures divided by one another: ours by a peer's, and at a large size by a small one."""

from typing import NamedTuple

from benchmarks.results import Results


class Ratio(NamedTuple):
    label: str
    figure: str
    divisor: str

    @property
    def part(self) -> str:
        return self.figure.partition(".")[0]

    def values(self, results: Results) -> list[float]:
        """Run by run where the two took turns, and otherwise by the divisor's median."""
        figures, divisors = results.runs(self.figure), results.runs(self.divisor)
        if len(figures) != len(divisors):
            divisors = [results[self.divisor]] * len(figures)
        return [figure / divisor for figure, divisor in zip(figures, divisors, strict=True)]


_OURS, _BASE = "workers.ours.cpu_us", "scale.base.cpu_us"
RATIOS = (
    Ratio("Worker in a backlog ÷ textbook Faust, small job", _OURS, "workers.faust.cpu_us"),
    Ratio("Worker in a backlog ÷ Quix Streams, small job", _OURS, "workers.quix.cpu_us"),
    Ratio("Worker in a backlog ÷ Quix Streams, whole job", _OURS, "workers.quix_whole.cpu_us"),
    Ratio("Worker at 200 a second ÷ Quix Streams, small job", "latency.at_200.worker_cpu_us", "latency.quix.cpu_us"),
    Ratio("Ingress at 200 a second ÷ bare aiohttp", "latency.at_200.ingress_cpu_us", "latency.aiohttp.cpu_us"),
    Ratio("Ingress at full speed ÷ bare aiohttp", "ingress.ours.cpu_us", "ingress.aiohttp.cpu_us"),
    Ratio("Restoring ÷ processing", "workers.restore.cpu_us", _OURS),
    Ratio("The same at ten times the documents", "scale.tenfold_restore.cpu_us", "scale.tenfold.cpu_us"),
    Ratio("Following ÷ processing, in a backlog", "standby.backlog.following_us", "standby.backlog.processing_us"),
    Ratio("The same at 200 a second", "standby.steady.following_us", "standby.steady.processing_us"),
    Ratio("Worker at ten times the documents ÷ the smaller size", "scale.tenfold.cpu_us", _BASE),
    Ratio("Worker for one huge document ÷ ordinary traffic", "scale.one_document.cpu_us", _BASE),
)
