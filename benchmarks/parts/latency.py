"""Both services together at fixed arrival rates, and at rest."""

import asyncio

from benchmarks import meters, waits
from benchmarks.load import Load
from benchmarks.meters import Figures
from benchmarks.rig import Bench, Rig
from benchmarks.traffic import as_requests

RATES = (200, 2200)
_CONNECTIONS = 256
_DELIVERIES_PER_DOCUMENT = 1.36  # roughly: it only sets how long a run lasts


async def measure(bench: Bench) -> Figures:
    figures, seconds = Figures(), bench.size(10, 2)
    for rate in RATES:
        async with Rig(bench) as rig:
            rig.variables["SESSION_TIMEOUT"] = None  # the default, since heartbeats are most of the cost at rest
            await rig.start()
            await _run(rig, rate, 1)
            disk, deliveries = rig.kafka_bytes(), rig.traffic.deliveries
            for _ in range(bench.runs):
                figures.add(f"at_{rate}", **await _run(rig, rate, seconds))
            figures.add(
                f"at_{rate}",
                kafka_bytes=(rig.kafka_bytes() - disk) / (rig.traffic.deliveries - deliveries),
                ingress_peak_mib=meters.peak_mib(rig.ingress),
                worker_peak_mib=meters.peak_mib(rig.worker),
            )
            await rig.check_whole_job()
            if rate == RATES[-1]:
                before = _cpu(rig)
                await asyncio.sleep(seconds)
                used = {name: cpu - before[name] for name, cpu in _cpu(rig).items()}
                figures.add("idle", **{f"{name}_percent": cpu / seconds * 100 for name, cpu in used.items()})
    return figures


def _cpu(rig: Rig) -> dict[str, float]:
    return {"ingress": meters.cpu_seconds(rig.ingress), "worker": meters.cpu_seconds(rig.worker)}


async def _run(rig: Rig, rate: int, seconds: int) -> dict[str, float]:
    webhooks = rig.traffic.day(int(rate * seconds / _DELIVERIES_PER_DOCUMENT)).webhooks
    load, before = Load(as_requests(webhooks)), _cpu(rig)
    async with rig.subscribed(rig.worker) as read:
        await load.run(rig.ingress.port, _CONNECTIONS, rate)
    cost = {f"{name}_cpu_us": (cpu - before[name]) / len(webhooks) * 1e6 for name, cpu in _cpu(rig).items()}
    to_status = waits.to_status(zip(load.due, webhooks, strict=True), read)
    return {
        **waits.spread("answer", [answered - due for due, answered in zip(load.due, load.answered, strict=True)]),
        **waits.spread("status", [wait for _, wait in to_status]),
        "growth_percent": waits.growth(to_status) * 100,
        **cost,
    }
