"""What a day's volume needs. It is arithmetic on the results, not a measurement."""

import math
from typing import NamedTuple

from benchmarks.results import Results

VOLUMES = (10_000, 400_000, 190_000_000)
_PEAK = 3  # times the day's average rate
_BUSY = 0.7  # of a core, at that peak
_DEFAULT_PARTITIONS = 12
_PARTITIONS_PER_WORKER = 4


class Size(NamedTuple):
    peak_per_second: float
    ingresses: int
    workers: int
    partitions: int
    worker_bytes_a_year: float  # of all workers together
    kafka_bytes_a_year: float  # of one replica
    restore_seconds_a_year: float  # for one worker's share


def size(results: Results, documents_a_day: int) -> Size:
    deliveries = documents_a_day * results["workers.ours.deliveries"] / results["workers.ours.documents"]
    peak, year = deliveries / 86_400 * _PEAK, deliveries * 365
    # Slow traffic comes in small batches, which cost more CPU and compress less.
    at = "latency.at_2200" if peak >= 2200 else "latency.at_200"
    ingresses, workers = (math.ceil(peak * results[f"{at}.{of}_cpu_us"] / 1e6 / _BUSY) for of in ("ingress", "worker"))
    return Size(
        peak,
        ingresses,
        workers,
        max(_DEFAULT_PARTITIONS, workers * _PARTITIONS_PER_WORKER),
        year * results["workers.disk.worker_bytes"],
        year * results[f"{at}.kafka_bytes"],
        year / workers * results["scale.tenfold_restore.wall_us"] / 1e6,
    )
