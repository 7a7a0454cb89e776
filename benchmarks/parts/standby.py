"""What a standby costs. With one partition and two workers, one only processes and the other only follows."""

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.parts import latency
from benchmarks.rig import Bench, Rig
from tests.support.stack import eventually

_HELD = {"partitions": 0, "standby_partitions": 1}


async def measure(bench: Bench) -> Figures:
    figures = Figures()
    async with Rig(bench, partitions=1) as rig:
        await rig.start()
        await rig.ready(standby := rig.launch("worker"))

        async def has_followed() -> bool:
            return bool(await rig.metric(standby, "fiscalstream_worker_standby_lag_rows") == 0)

        async def backlog(documents: int) -> float:
            return (await rig.work_off(rig.worker, rig.traffic.day(documents).webhooks))["cpu_us"]

        await backlog(2000)
        for name in ["backlog", "steady"] * bench.runs:
            await eventually(has_followed, every=rig.poll_seconds)
            cpu, deliveries = meters.cpu_seconds(standby), rig.traffic.deliveries
            if name == "backlog":
                processing = await backlog(bench.size(20_000, 2000))
            else:
                processing = (await latency.run(rig, latency.RATES[0], bench.size(6, 2)))["worker_cpu_us"]
            await eventually(has_followed, every=rig.poll_seconds)
            following = (meters.cpu_seconds(standby) - cpu) / (rig.traffic.deliveries - deliveries) * 1e6
            figures.add(name, processing_us=processing, following_us=following)
        held = {name: await rig.metric(standby, f"fiscalstream_worker_{name}") for name in _HELD}
        checks.same("the standby's partitions", held, _HELD)
        await rig.check_whole_job()
    return figures
