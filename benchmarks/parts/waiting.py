"""How soon a waiter hears of a change, on a worker that holds all the waits and streams that it may."""

import asyncio
import resource
import time
from datetime import UTC, datetime
from itertools import count
from random import Random

import aiohttp
import orjson

from benchmarks import checks, meters, waits
from benchmarks.load import Load
from benchmarks.meters import Figures
from benchmarks.rig import Bench, Rig
from benchmarks.traffic import as_requests
from fiscalstream import limits
from fiscalstream.simulator.fake_document import FakeDocument
from tests.support.stack import AUTH, eventually

_RATE = 100
_KINDS = ["nfce"] * 16 + ["nfe"] * 3 + ["cte"]
_numbers, _event_ids = count(1), count(1)


async def measure(bench: Bench) -> Figures:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    figures = Figures()
    async with Rig(bench) as rig:
        await rig.start(workers=2)
        await _run(rig, 100, 0)
        for name, streams in (("alone", 0), ("with_streams", bench.size(limits.STREAMS, 20))):
            for _ in range(bench.runs):
                figures.add(name, **await _run(rig, bench.size(limits.WAITS, 200), streams))
    return figures


async def _run(rig: Rig, open_waits: int, streams: int) -> dict[str, float]:
    chance, now = Random(open_waits), datetime.now(UTC).replace(microsecond=0)
    documents = [
        FakeDocument(_KINDS[n % 20], "7001", "11222333000181", next(_numbers), now, _numbers, _event_ids, chance)
        for n in range(open_waits)
    ]
    subjects = [f"shop/{one.kind}/7001/{one.id}" for one in documents]
    webhooks = [one.result("authorized") for one in documents[: open_waits // 5]]
    answered = subjects[: len(webhooks)]
    followed = sorted(subject for subject in answered if "/cte/" in subject)
    async with aiohttp.ClientSession(rig.worker.url, headers=AUTH, connector=aiohttp.TCPConnector(limit=0)) as http:
        readers = [asyncio.create_task(_follow(http, len(followed))) for _ in range(streams)]
        await _until_held(rig, "streams", streams)
        waiters = []
        for subject in subjects:
            waiters.append(asyncio.create_task(_wait(http, subject)))
            await asyncio.sleep(0.001)
        await _until_held(rig, "waits", open_waits)
        await asyncio.sleep(1)  # for the look-up with which each wait begins
        load = Load(as_requests(webhooks))
        async with rig.subscribed(rig.worker) as read:
            await load.run(rig.ingress.port, 32, _RATE)
        heard = dict(zip(answered, await asyncio.gather(*waiters[: len(answered)]), strict=True))
        streamed = dict(enumerate(await asyncio.gather(*readers)))
        checks.same("streams", streamed, dict.fromkeys(range(streams), followed))
        for waiter in waiters:
            waiter.cancel()
    await _until_held(rig, "waits", 0)
    await _until_held(rig, "streams", 0)
    return {
        "waits": open_waits,
        "streams": streams,
        **waits.spread("heard", [heard[orjson.loads(record)["subject"]] - at for at, record in read]),
        **waits.spread("status", [wait for _, wait in waits.to_status(zip(load.due, webhooks, strict=True), read)]),
        "peak_mib": meters.peak_mib(rig.worker),
    }


async def _until_held(rig: Rig, what: str, how_many: int) -> None:
    async def is_held() -> bool:
        return bool(await rig.metric(rig.worker, f"fiscalstream_worker_{what}") == how_many)

    await eventually(is_held, timeout=30)


async def _wait(http: aiohttp.ClientSession, subject: str) -> float:
    async with http.get(f"/v1/documents/{subject}?wait={limits.WAIT_SECONDS}") as answer:
        body, heard = await answer.read(), time.perf_counter()
    found = orjson.loads(body) if answer.status == 200 else {}
    checks.same("waits", {found.get("subject"): found.get("status")}, {subject: "authorized"})
    return heard


async def _follow(http: aiohttp.ClientSession, changes: int) -> list[str]:
    subjects: list[str] = []
    async with http.get("/v1/changes?start=latest&kind=cte", headers={"Accept": "text/event-stream"}) as answer:
        while len(subjects) < changes and (line := await answer.content.readline()):
            if line.startswith(b"data: "):
                subjects.append(orjson.loads(line.removeprefix(b"data: "))["subject"])
        answer.close()
    return sorted(subjects)
