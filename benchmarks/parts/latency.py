"""Both services together at fixed arrival rates and at rest, and their peers at the lower rate."""

import asyncio
from contextlib import AsyncExitStack

from benchmarks import checks, meters, waits
from benchmarks.contenders import quix_small
from benchmarks.load import Load
from benchmarks.meters import Figures
from benchmarks.rig import Bench, Rig
from benchmarks.traffic import as_requests
from fiscalstream.simulator import Webhook

RATES = (200, 2200)
# By name: deliveries a second, and workers.
SETUPS = {"at_200": (RATES[0], 1), "at_200_two": (RATES[0], 2), "at_2200": (RATES[1], 1)}
_CONNECTIONS = 256
_DELIVERIES_PER_DOCUMENT = 1.36  # roughly: it only sets how long a run lasts


async def measure(bench: Bench) -> Figures:
    figures, seconds = Figures(), bench.size(10, 2)
    for of, (rate, workers) in SETUPS.items():
        async with Rig(bench) as rig, AsyncExitStack() as stack:
            rig.variables["SESSION_TIMEOUT"] = None  # the default, since heartbeats are most of the cost at rest
            await rig.start(workers)
            peers = await _Peers(await stack.enter_async_context(Rig(bench))).started() if of == "at_200" else None
            await run(rig, rate, 1)
            disk, deliveries = rig.kafka_bytes(), rig.traffic.deliveries
            for _ in range(bench.turns if peers else bench.runs):
                figures.add(of, **await run(rig, rate, seconds))
                for name, cpu_us in (await peers.run(seconds)).items() if peers else ():
                    figures.add(name, cpu_us=cpu_us)
            figures.add(
                of,
                kafka_bytes=(rig.kafka_bytes() - disk) / (rig.traffic.deliveries - deliveries),
                ingress_peak_mib=meters.peak_mib(rig.ingress),
                worker_peak_mib=max(map(meters.peak_mib, rig.workers)),
            )
            await rig.check_whole_job()
            if peers:
                await peers.check()
            elif workers == 1:
                before = _cpu(rig)
                await asyncio.sleep(seconds)
                used = {name: cpu - before[name] for name, cpu in _cpu(rig).items()}
                figures.add("idle", **{f"{name}_percent": cpu / seconds * 100 for name, cpu in used.items()})
    return figures


class _Peers:
    """Quix Streams behind an ingress of ours, and bare aiohttp. Both get the same requests, at the lower rate."""

    def __init__(self, rig: Rig) -> None:
        self._rig, self._ingress, self._bare = rig, rig.launch("ingress"), rig.launch_bare_aiohttp()
        self._quix = rig.launch_peer("quix", quix_small())

    async def started(self) -> "_Peers":
        await self._rig.ready(self._ingress, self._bare)
        await self.run(1)
        await self._rig.worked_off(self._quix)
        return self

    async def run(self, seconds: int) -> dict[str, float]:
        """CPU per delivery, in microseconds."""
        requests, measured = as_requests(_webhooks(self._rig, RATES[0], seconds)), (self._quix, self._bare)
        before = [meters.cpu_seconds(peer) for peer in measured]
        ports = self._ingress.port, self._bare.port
        await asyncio.gather(*(Load(requests).run(port, _CONNECTIONS, RATES[0]) for port in ports))
        used = [meters.cpu_seconds(peer) - cpu for peer, cpu in zip(measured, before, strict=True)]
        return {peer.name: cpu / len(requests) * 1e6 for peer, cpu in zip(measured, used, strict=True)}

    async def check(self) -> None:
        rig, job = self._rig, checks.SmallJob()
        for record in await rig.read(rig.topics.deliveries):
            job.given(record.key, dict(record.headers)["fiscalstream-event-id"].decode(), record.value)
        await rig.worked_off(self._quix, job.records)
        await job.check(rig.records(rig.topics.status))


def _webhooks(rig: Rig, rate: int, seconds: int) -> list[Webhook]:
    return rig.traffic.day(int(rate * seconds / _DELIVERIES_PER_DOCUMENT)).webhooks


def _cpu(rig: Rig) -> dict[str, float]:
    return {"ingress": meters.cpu_seconds(rig.ingress), "worker": sum(map(meters.cpu_seconds, rig.workers))}


async def run(rig: Rig, rate: int, seconds: int) -> dict[str, float]:
    webhooks = _webhooks(rig, rate, seconds)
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
