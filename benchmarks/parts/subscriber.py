"""A Python program that reads the first changes of the load of `queries`: from the topic, and from the change feed."""

import time
from collections.abc import AsyncIterable
from contextlib import aclosing

import fiscalstream
from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.rig import Rig


async def measure(rig: Rig, figures: Figures, size: str, changes: int) -> None:
    settings = rig.settings.model_copy(update={"api_url": rig.worker.url})
    async with aclosing(fiscalstream.subscribe(None, settings=settings)) as topic:
        figures.add(size, subscribe_us=await _cpu_us(topic, changes))
    async with fiscalstream.Client(settings=settings) as client:
        before = meters.cpu_seconds(rig.worker)
        client_us = await _cpu_us(client.changes(), changes)
        figures.add(size, feed_us=client_us, feed_worker_us=(meters.cpu_seconds(rig.worker) - before) / changes * 1e6)


async def _cpu_us(source: AsyncIterable[fiscalstream.Change], changes: int) -> float:
    """Of this process, for each change."""
    versions: dict[str, int] = {}
    read, began = 0, time.process_time()
    async for change in source:
        versions[change.document.subject] = change.document.version
        if (read := read + 1) == changes:
            break
    cpu = time.process_time() - began
    checks.same("changes", {"versions": sum(versions.values())}, {"versions": changes})  # none skipped or repeated
    return cpu / changes * 1e6
