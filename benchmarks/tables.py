"""The generated sections of the page, in Markdown."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import median

from benchmarks import sizing
from benchmarks.contenders import CONTENDERS
from benchmarks.parts.failover import EVENTS, GROUPS
from benchmarks.parts.interfaces import INTERFACES
from benchmarks.parts.latency import RATES, SETUPS
from benchmarks.parts.queries import LOOK_UPS, PAGES
from benchmarks.parts.writes import WRITES
from benchmarks.ratios import RATIOS
from benchmarks.results import Results

_BYTES = {"TB": 1e12, "GB": 1e9, "MB": 1e6}
_TOKENS = {"": "", "_scoped": ", scoped"}
_TIMES = {"days": 86_400, "h": 3600, "min": 60, "s": 1}


def number(value: float) -> str:
    return f"{value:z,.{0 if abs(value) >= 20 or value % 1 == 0 else 1 if abs(value) >= 3 else 2}f}"


def _in_units(value: float, units: dict[str, float]) -> str:
    unit = next((name for name, size in units.items() if value >= size), list(units)[-1])
    return f"{number(value / units[unit])} {unit}"


def _table(head: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    names = list(head)
    lines = [names, ["---"] + ["---:"] * (len(names) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _spread(runs: list[float]) -> str:
    """The median, with the range where the runs differ."""
    low, high = number(min(runs)), number(max(runs))
    return number(median(runs)) + (f" ({low} to {high})" if low != high else "")


def _cell(results: Results, name: str) -> str:
    return number(results[name]) if name.endswith("peak_mib") else _spread(results.runs(name))


def _grid(results: Results, rows: dict[str, str], columns: dict[str, str]) -> str:
    """Rows map a label to `<part>.<of>`, and columns to a figure's name."""
    lines = ([label, *(_cell(results, f"{of}.{name}") for name in columns.values())] for label, of in rows.items())
    return _table(["", *columns], lines)


def _upright(results: Results, columns: dict[str, str], rows: dict[str, str]) -> str:
    """Like `_grid`, with rows and columns swapped."""
    lines = ([label, *(_cell(results, f"{of}.{name}") for of in columns.values())] for label, name in rows.items())
    return _table(["", *columns], lines)


def _hardware(results: Results) -> str:
    parts = defaultdict(list)
    for name, part in results.parts.items():
        parts[f"{part['date']} on {part['machine']}, with {part['software']}"].append(f"`{name}`")
    return "\n".join(f"- {', '.join(names)}: {where}." for where, names in parts.items())


def _ratios(results: Results) -> str:
    rows = ([ratio.label, _spread(ratio.values(results))] for ratio in RATIOS if ratio.part in results.parts)
    return _table(["", "Ratio"], rows)


def _workers(results: Results) -> str:
    rows = {f"{c.label}, {'whole' if c.does_whole_job else 'small'} job": f"workers.{c.name}" for c in CONTENDERS}
    columns = {"CPU per delivery, µs": "cpu_us", "Deliveries a second": "per_second", "Peak MiB": "peak_mib"}
    return (
        f"{_grid(results, rows, columns | {'Documents a run': 'documents'})}\n\n"
        f"Restoring our worker from the changelog takes {_cell(results, 'workers.restore.cpu_us')} µs of CPU per "
        f"delivery. A delivery takes {number(results['workers.disk.worker_bytes'])} bytes of the worker's disk and "
        f"{number(results['workers.disk.kafka_bytes'])} of Kafka's, over all topics, with one replica."
    )


def _scale(results: Results) -> str:
    labels = {
        "base": "{} documents",
        "tenfold": "{} documents",
        "tenfold_restore": "Restoring {} documents",
        "one_document": "One document with {} events",
    }
    rows = {label.format(number(results[f"scale.{of}.size"])): f"scale.{of}" for of, label in labels.items()}
    return _grid(results, rows, {"CPU per delivery, µs": "cpu_us", "Peak MiB": "peak_mib"})


def _ingress(results: Results) -> str:
    rows = {"Fiscalstream": "ingress.ours", "Bare aiohttp": "ingress.aiohttp"}
    columns = {"CPU per request, µs": "cpu_us", "Requests a second": "per_second", "Peak MiB": "peak_mib"}
    return _grid(results, rows, columns)


def _latency(results: Results) -> str:
    rows = {
        "To the 200, p50, ms": "answer_p50_ms",
        "To the 200, p99, ms": "answer_p99_ms",
        "To the status record, p50, ms": "status_p50_ms",
        "To the status record, p99, ms": "status_p99_ms",
        "Backlog's growth, % of arrivals": "growth_percent",
        "Ingress CPU per delivery, µs": "ingress_cpu_us",
        "Worker CPU per delivery, µs": "worker_cpu_us",
        "Ingress's peak MiB": "ingress_peak_mib",
        "Worker's peak MiB": "worker_peak_mib",
        "Kafka's disk per delivery, bytes": "kafka_bytes",
    }
    columns = {f"{rate:,} a second{', two workers' * (n == 2)}": f"latency.{of}" for of, (rate, n) in SETUPS.items()}
    return (
        f"{_upright(results, columns, rows)}\n\n"
        f"At {RATES[0]} a second, Quix Streams takes {_cell(results, 'latency.quix.cpu_us')} µs per delivery for "
        f"the small job, and bare aiohttp {_cell(results, 'latency.aiohttp.cpu_us')}. "
        f"At rest the ingress uses {results['latency.idle.ingress_percent']:.1f}% of a core "
        f"and the worker {results['latency.idle.worker_percent']:.1f}%."
    )


def _waiting(results: Results) -> str:
    columns = {"Waits alone": "waiting.alone", "With streams": "waiting.with_streams"}
    rows = {
        "Open waits": "waits",
        "Open streams": "streams",
        "From the status record to the waiter, p50, ms": "heard_p50_ms",
        "From the status record to the waiter, p99, ms": "heard_p99_ms",
        "From the request to the status record, p99, ms": "status_p99_ms",
        "That worker's peak MiB": "peak_mib",
    }
    return _upright(results, columns, rows)


def _queries(results: Results) -> str:
    columns = [(size, rank) for size in ("small", "large") for rank in ("p50", "p99")]
    head = [f"{rank} at {number(results[f'queries.{size}.documents'])}" for size, rank in columns]
    queries = LOOK_UPS | {name: "First page by " + " and ".join(filters) for name, filters in PAGES.items()}
    rows = (
        [label, *(number(results[f"queries.{size}.{name}_{rank}_ms"]) for size, rank in columns)]
        for name, label in queries.items()
    )
    return _table(["Milliseconds, by documents held", *head], rows)


def _interfaces(results: Results) -> str:
    sizes = {size: number(results[f"queries.{size}.documents"]) for size in ("small", "large")}
    columns = {head + note: f"queries.{size}{of}" for size, head in sizes.items() for of, note in _TOKENS.items()}
    labels = {name: label for name, (label, _) in INTERFACES.items()} | WRITES
    return _upright(results, columns, {label: f"{name}_ms" for name, label in labels.items()})


def _readers(results: Results) -> str:
    columns = {number(results[f"queries.{size}.documents"]): f"queries.{size}" for size in ("small", "large")}
    rows = {
        "`subscribe`: CPU per change, µs": "subscribe_us",
        "`Client.changes`: CPU per change, µs": "feed_us",
        "The worker's CPU for that, µs": "feed_worker_us",
        "A restart, until ready, s": "restart_s",
        "Deriving every document again, s": "rederive_s",
        "Its CPU per document, µs": "rederive_us",
    }
    return _upright(results, columns, rows)


def _standby(results: Results) -> str:
    rows = {"In a backlog": "standby.backlog", f"At {RATES[0]} a second": "standby.steady"}
    return _grid(results, rows, {"Processing, µs": "processing_us", "Following, µs": "following_us"})


def _export(results: Results) -> str:
    rows = {
        "Documents in the month": "documents",
        "Rows": "rows",
        "File, MiB": "mib",
        "Seconds": "seconds",
        "Worker's peak MiB, load included": "peak_mib",
        "Status records published meanwhile": "records_meanwhile",
        "Their wait, p50, ms": "status_p50_ms",
        "Their wait, p99, ms": "status_p99_ms",
        "Their longest wait, ms": "status_max_ms",
    }
    return _upright(results, {"One export": "export.month"}, rows)


def _failover(results: Results) -> str:
    def cell(group: str, event: str, name: str) -> str:
        of = f"failover.{group}.{event}"
        if name != "balance_s":
            return f"{results[f'{of}.{name}']:.1f}"
        return (
            "" if event == "none" else f"{'' if results[f'{of}.is_balanced'] else 'over '}{results[f'{of}.{name}']:.0f}"
        )

    labels = {contender.name: contender.label for contender in CONTENDERS}
    columns = {"Changes stall, s": "changes_s", "Look-ups stall, s": "look_ups_s", "Balanced after, s": "balance_s"}
    rows = (
        [f"{label}: {labels[group]}", *(cell(group, event, name) for name in columns.values())]
        for event, (label, _) in EVENTS.items()
        for group in GROUPS
    )
    loads = {group: [results[f"failover.{group}.{event}.load_average"] for event in EVENTS] for group in GROUPS}
    ranges = " and ".join(f"{min(some):.1f} to {max(some):.1f} for {labels[group]}" for group, some in loads.items())
    return (
        f"{_table(['', *columns], rows)}\n\n"
        f"One run, with {number(results['failover.ours.documents'])} documents. The load average was {ranges}."
    )


def _sizing(results: Results) -> str:
    rows: dict[str, Callable[[sizing.Size], str]] = {
        "Deliveries a second at the peak": lambda size: number(size.peak_per_second),
        "Ingresses": lambda size: str(size.ingresses),
        "Workers": lambda size: str(size.workers),
        "Partitions": lambda size: str(size.partitions),
        "Workers' disk a year, per copy": lambda size: _in_units(size.worker_bytes_a_year, _BYTES),
        "Kafka's disk a year, per replica": lambda size: _in_units(size.kafka_bytes_a_year, _BYTES),
        "Restoring one worker's partitions after a year": lambda size: _in_units(size.restore_seconds_a_year, _TIMES),
    }
    sizes = [sizing.size(results, volume) for volume in sizing.VOLUMES]
    head = ["Documents a day", *(f"{volume:,}" for volume in sizing.VOLUMES)]
    return _table(head, ([label, *map(cell, sizes)] for label, cell in rows.items()))


def _backup(results: Results) -> str:
    rows = {"Backup": "backup", "Restore": "restore"}
    rows |= {f"{label}, one record to a batch": f"{of}_light" for label, of in rows.items()}
    columns = {"CPU µs per delivery": "cpu_us", "Peak MiB": "peak_mib"}
    table = _grid(results, {label: f"backup.{of}" for label, of in rows.items()}, columns)
    size, processing = number(results["backup.backup.size"]), number(results["backup.processing.cpu_us"])
    return f"{table}\n\nProcessing the same {size} deliveries as a backlog took {processing} µs each."


def _archiver(results: Results) -> str:
    columns = {"Documents": "documents", "A second": "per_second", "A second of CPU": "per_cpu_second"}
    return _grid(results, {"The archiver": "archiver.backlog"}, columns | {"Peak MiB": "peak_mib"})


def _import(results: Results) -> str:
    columns = {"Files": "files", "A second": "per_second", "A second of CPU": "per_cpu_second", "Peak MiB": "peak_mib"}
    return (
        f"{_grid(results, {'The command': 'import.command'}, columns)}\n\n"
        f"The worker takes {_cell(results, 'import.worker.cpu_us')} µs of CPU for each file, "
        f"and peaks at {_cell(results, 'import.worker.peak_mib')} MiB."
    )


def _package(results: Results) -> str:
    columns = {"Notes": "notes", "MiB": "mib", "Seconds": "seconds", "Seconds of CPU": "cpu_seconds"}
    rows = {"The rows as XLSX": "package.xlsx", "The package": "package.zip"}
    return (
        f"{_grid(results, rows, columns | {'Peak MiB, load included': 'peak_mib'})}\n\n"
        f"One note's XML takes {_cell(results, 'package.xml.ms')} ms."
    )


# By the name in the page's marker: the parts that it needs, and what draws it.
SECTIONS: dict[str, tuple[tuple[str, ...], Callable[[Results], str]]] = {
    "chart": (("workers",), lambda _: "![CPU per delivery of each contender](images/performance.svg)"),
    "ratios": (("workers",), _ratios),
    "workers": (("workers",), _workers),
    "scale": (("scale",), _scale),
    "ingress": (("ingress",), _ingress),
    "latency": (("latency",), _latency),
    "waiting": (("waiting",), _waiting),
    "queries": (("queries",), _queries),
    "interfaces": (("queries",), _interfaces),
    "readers": (("queries",), _readers),
    "standby": (("standby",), _standby),
    "export": (("export",), _export),
    "backup": (("backup",), _backup),
    "failover": (("failover",), _failover),
    "sizing": (("workers", "scale", "latency"), _sizing),
    "archiver": (("archiver",), _archiver),
    "import": (("import",), _import),
    "package": (("package",), _package),
    "hardware": (("workers",), _hardware),
}
