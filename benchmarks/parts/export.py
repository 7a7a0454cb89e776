"""A month as CSV, while deliveries keep coming."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path

import aiohttp

from benchmarks import checks, meters, waits
from benchmarks.meters import Figures
from benchmarks.rig import Rig
from benchmarks.traffic import NOVEMBER, as_received
from fiscalstream.simulator import Webhook
from tests.support.stack import AUTH

MONTH = f"{NOVEMBER:%Y-%m}"
_PER_SECOND = 200
_TICK_SECONDS = 0.01


async def measure(rig: Rig, statuses: Mapping[str, str], documents: int) -> Figures:
    """`statuses` are by access key, of the month's documents that must have a row."""
    file = rig.root / "month.csv"
    sent: list[tuple[float, Webhook]] = []
    async with rig.subscribed(rig.worker) as read:
        began, download = time.perf_counter(), asyncio.create_task(_download(rig, file))
        webhooks: list[Webhook] = []
        while not download.done():
            await asyncio.sleep(_TICK_SECONDS)
            count = int((time.perf_counter() - began) * _PER_SECOND)
            while len(webhooks) < count:
                webhooks += rig.traffic.day(50).webhooks
            some = webhooks[len(sent) : count]
            sent += ((began + n / _PER_SECOND, webhook) for n, webhook in enumerate(some, len(sent)))
            await rig.publisher.publish(as_received(some))
        await rig.publisher.publish(
            as_received(rest := webhooks[len(sent) :])
        )  # the last day must be sent whole for its outcomes to hold
        sent += ((time.perf_counter(), webhook) for webhook in rest)
        ended = await download
    with file.open(encoding="utf-8-sig", newline="") as lines:
        rows = checks.export(lines, MONTH, statuses)
    meanwhile = [wait for due, wait in waits.to_status(sent, read) if due < ended]
    figures = Figures()
    figures.add(
        "month",
        documents=documents,
        rows=rows,
        mib=file.stat().st_size / 2**20,
        seconds=ended - began,
        peak_mib=meters.peak_mib(rig.worker),
        records_meanwhile=sum(at < ended for at, _ in read),
        **waits.spread("status", meanwhile),
        status_max_ms=max(meanwhile) * 1000,
    )
    return figures


async def _download(rig: Rig, file: Path) -> float:
    url, patience = f"{rig.worker.url}/v1/months/{MONTH}.csv", aiohttp.ClientTimeout(total=900)
    async with rig.http.get(url, headers=AUTH, timeout=patience, raise_for_status=True) as answer:
        with file.open("wb") as saved:
            async for chunk in answer.content.iter_any():
                saved.write(chunk)
    return time.perf_counter()
