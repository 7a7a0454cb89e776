"""Whether our worker's cost stays flat: ten times the documents, and one document with very many events."""

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.ours import Worker
from benchmarks.rig import Bench, Rig


async def measure(bench: Bench) -> Figures:
    figures, documents, events = Figures(), bench.size(20_000, 1_000), bench.size(10_000, 1_000)
    for name, size in [("base", documents)] * bench.runs + [("tenfold", 10 * documents)]:
        async with Rig(bench) as rig:
            worker = await Worker(rig).started()
            service = worker.service
            await rig.work_off(service, rig.traffic.day(200).webhooks)
            cost = await rig.work_off(service, rig.traffic.day(size).webhooks)
            figures.add(name, **cost, peak_mib=meters.peak_mib(service), size=size)
            if name == "tenfold":
                figures.add("tenfold_restore", **await worker.restore(), size=size)
            else:
                subject, webhooks = rig.traffic.one_document(events)
                cost = await rig.work_off(service, webhooks)
                figures.add("one_document", **cost, peak_mib=meters.peak_mib(service), size=events)
                history = [event["event_id"] for event in await rig.listing(f"/v1/history/{subject}", service)]
                checks.same("histories", {subject: history}, {subject: [one.event_id for one in webhooks]})
            await rig.check_whole_job()
    return figures
