"""Each stream processor processes the same backlogs. They take turns, since a shared machine's speed drifts."""

from contextlib import AsyncExitStack
from typing import NamedTuple

from benchmarks import checks, meters
from benchmarks.contenders import CONTENDERS, OURS, Contender
from benchmarks.meters import Figures
from benchmarks.ours import Worker
from benchmarks.rig import Bench, Rig
from fiscalstream.simulator import Day
from tests.support.processes import Service
from tests.support.stack import eventually


class _Entrant(NamedTuple):
    contender: Contender
    rig: Rig
    service: Service
    days: list[Day]
    small_job: checks.SmallJob | None


async def measure(bench: Bench) -> Figures:
    figures, documents = Figures(), {}
    async with AsyncExitStack() as stack:
        rigs = {contender: await stack.enter_async_context(Rig(bench)) for contender in CONTENDERS}
        ours = await Worker(rigs[OURS]).started()
        entrants = []
        for contender, rig in rigs.items():
            service = rig.launch_peer(contender.name, contender.install()) if contender.install else ours.service
            entrants.append(await _warmed_up(bench, contender, rig, service))

        for run in range(bench.turns):
            for contender, rig, service, days, small_job in entrants:
                cost = await rig.work_off(service, days[run].webhooks, small_job)
                figures.add(contender.name, **cost, documents=len(days[run].cases), deliveries=len(days[run].webhooks))
        for contender, _, service, _, _ in entrants:
            figures.add(contender.name, peak_mib=meters.peak_mib(service))
        figures.add("disk", **ours.stop())
        for _ in range(bench.turns):
            figures.add("restore", **await ours.restore())

        for contender, rig, _, _, small_job in entrants:
            await (small_job.check(rig.records(rig.topics.status)) if small_job else rig.check_whole_job())
            if contender.does_whole_job:
                documents[contender] = await checks.last_documents(rig.records(rig.topics.status))
                checks.same(f"documents of {contender.label}", documents[contender], documents[OURS])
    return figures


async def _warmed_up(bench: Bench, contender: Contender, rig: Rig, service: Service) -> _Entrant:
    documents = bench.size(20_000, 4_000)
    small_job = None if contender.does_whole_job else checks.SmallJob()
    # Drawn before the warm-up, whose size differs, so that all get the same days.
    days = [rig.traffic.day(min(documents, contender.most_documents)) for _ in range(bench.turns)]
    await eventually(lambda: contender.ready_when in service.log or not service.alive)
    await rig.work_off(service, rig.traffic.day(int(documents * contender.warm_up)).webhooks, small_job)
    return _Entrant(contender, rig, service, days, small_job)
