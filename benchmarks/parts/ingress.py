"""Our ingress and bare aiohttp take turns at the same requests, as fast as they answer."""

from collections import Counter

from benchmarks import checks, meters
from benchmarks.load import Load
from benchmarks.meters import Figures
from benchmarks.rig import Bench, Rig
from benchmarks.traffic import as_requests

_CONNECTIONS = 64


async def measure(bench: Bench) -> Figures:
    figures, documents = Figures(), bench.size(20_000, 2_000)
    bodies: Counter[bytes] = Counter()
    async with Rig(bench) as rig:
        bare = rig.launch_bare_aiohttp()
        servers = {"ours": rig.launch("ingress"), "aiohttp": bare}
        await rig.ready(*servers.values())
        for run in range(bench.runs + 1):  # the first warms up
            webhooks = rig.traffic.day(documents if run else documents // 10).webhooks
            bodies.update(webhook.body for webhook in webhooks)
            requests = as_requests(webhooks)
            for name, server in servers.items():
                cpu = meters.cpu_seconds(server)
                seconds = await Load(requests).run(server.port, _CONNECTIONS)
                cpu, count = meters.cpu_seconds(server) - cpu, len(requests)
                if run:
                    figures.add(name, cpu_us=cpu / count * 1e6, per_second=count / seconds, requests=count)
        for name, server in servers.items():
            figures.add(name, peak_mib=meters.peak_mib(server))
        checks.same("stored bodies", Counter([body async for _, body in rig.records(rig.topics.deliveries)]), bodies)
        sent = {"requests": bodies.total(), "bytes": sum(map(len, bodies.elements()))}
        checks.same("totals of aiohttp", (await rig.get(bare, "/readyz"))[1], sent)
    return figures
