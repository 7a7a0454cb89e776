"""How long each status record took, from when the delivery that caused it was due."""

from collections.abc import Iterable
from statistics import median

import orjson

from benchmarks.meters import percentile
from fiscalstream.simulator import Webhook


def to_status(sent: Iterable[tuple[float, Webhook]], read: Iterable[tuple[float, bytes]]) -> list[tuple[float, float]]:
    """When each record was due and how long it took, in that order. A repeated event counts from its first time."""
    due: dict[str, float] = {}
    for at, webhook in sent:
        due.setdefault(webhook.event_id, at)
    times = ((due[orjson.loads(record)["data"]["cause"]["event_id"]], at) for at, record in read)
    return sorted((began, ended - began) for began, ended in times)


def spread(name: str, seconds: list[float]) -> dict[str, float]:
    return {f"{name}_p50_ms": percentile(seconds, 0.5) * 1000, f"{name}_p99_ms": percentile(seconds, 0.99) * 1000}


def growth(waits: list[tuple[float, float]]) -> float:
    """The share of arrivals that went to the backlog, between the run's second fifth and its last.

    A record is read once all before it are, so its wait is the backlog in seconds of work. Committed
    offsets would show less: they move only once a second.
    """
    fifth = len(waits) // 5
    (early_due, early), (late_due, late) = (
        map(median, zip(*part, strict=True)) for part in (waits[fifth : 2 * fifth], waits[-fifth:])
    )
    return (late - early) / (late_due + late - early_due - early)
