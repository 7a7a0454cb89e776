"""Each stream processor works off the same backlogs."""

from benchmarks import checks, meters
from benchmarks.contenders import CONTENDERS, OURS, Contender
from benchmarks.meters import Figures
from benchmarks.ours import Worker
from benchmarks.rig import Bench, Rig
from tests.support.processes import Service
from tests.support.stack import eventually


async def measure(bench: Bench) -> Figures:
    figures, documents = Figures(), {}
    for contender in CONTENDERS:
        command = contender.install() if contender.install else None
        async with Rig(bench) as rig:
            if command:
                await _runs(bench, rig, contender, rig.launch_peer(contender.name, command), figures)
            else:
                await _ours(bench, rig, contender, figures)
            if contender.does_whole_job:
                documents[contender] = await checks.last_documents(rig.records(rig.topics.status))
                checks.same(f"documents of {contender.label}", documents[contender], documents[OURS])
    return figures


async def _ours(bench: Bench, rig: Rig, contender: Contender, figures: Figures) -> None:
    worker = await Worker(rig).started()
    await _runs(bench, rig, contender, worker.service, figures)
    figures.add("disk", **worker.stop())
    for _ in range(bench.runs):
        figures.add("restore", **await worker.restore())


async def _runs(bench: Bench, rig: Rig, contender: Contender, service: Service, figures: Figures) -> None:
    documents = bench.size(20_000, 4_000)
    small_job = None if contender.does_whole_job else checks.SmallJob()
    # Drawn before the warm-up, whose size differs, so that all get the same days.
    days = [rig.traffic.day(min(documents, contender.most_documents)) for _ in range(bench.runs)]
    await eventually(lambda: contender.ready_when in service.log or not service.alive)
    await rig.work_off(service, rig.traffic.day(int(documents * contender.warm_up)).webhooks, small_job)
    for day in days:
        figures.add(
            contender.name,
            **await rig.work_off(service, day.webhooks, small_job),
            documents=len(day.stories),
            deliveries=len(day.webhooks),
        )
    figures.add(contender.name, peak_mib=meters.peak_mib(service))
    await (small_job.check(rig.records(rig.topics.status)) if small_job else rig.check_whole_job())
