"""Archiving a backlog: for each document an XML and a PDF, each behind a redirect.

Alone, against a running broker: `python -m benchmarks.parts.archiver HOST:PORT DOCUMENTS`.
"""

import asyncio
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.rig import Bench
from benchmarks.traffic import as_received
from fiscalstream import simulator
from tests.support import archived
from tests.support.stack import Stack, eventually

_PATIENCE = 1800


async def measure(bench: Bench) -> Figures:
    figures = Figures()
    figures.add("backlog", **await _archive(f"127.0.0.1:{bench.broker.port}", bench.size(20_000, 200)))
    return figures


async def _archive(bootstrap: str, documents: int) -> dict[str, float]:
    """The archiver has one core. The worker, the broker and the file server run wherever there is room."""
    with tempfile.TemporaryDirectory() as directory:
        url = (Path(directory) / "files").as_uri()
        async with (
            simulator.FileServer() as files,
            Stack(Path(directory), bootstrap, ARCHIVE_URL=url, ARCHIVE_HOSTS=files.host, SESSION_TIMEOUT=60) as stack,
        ):
            await stack.publish(*as_received(simulator.day(documents, files=files.url).webhooks))
            stack.launch("worker")
            await stack.settle(_PATIENCE)
            published = await stack.documents()
            holders = [one for document in published.values() for one in (document, *document["other_keys"])]
            linked = sum(bool(holder["xml_url"]) for holder in holders)
            archiver = stack.launch("archiver")
            meters.on_one_core(archiver.process.pid)
            await stack.ready(archiver)
            cpu, began = meters.cpu_seconds(archiver), time.monotonic()

            async def has_stored_all() -> bool:
                names = [f'fiscalstream_archiver_stored_total{{kind="{kind}"}}' for kind in ("xml", "pdf")]
                return all([(await stack.metric(archiver, name) or 0) >= linked for name in names])

            await eventually(has_stored_all, _PATIENCE, every=0.5)
            seconds = time.monotonic() - began
            await asyncio.sleep(1)  # for its last reports
            await stack.settle(_PATIENCE)
            cpu, peak_mib = meters.cpu_seconds(archiver) - cpu, meters.peak_mib(archiver)
            _, faults = await archived.faults_of(url, await stack.documents())
            checks.same("the archive", {"faults": faults}, {"faults": []})
            while stack.services:  # or the stack prints their logs
                stack.services.pop().stop()
    return {
        "documents": linked,
        "cpu_us": cpu / linked * 1e6,
        "per_cpu_second": linked / cpu,
        "per_second": linked / seconds,
        "peak_mib": peak_mib,
    }


if __name__ == "__main__":
    Figures().add("backlog", **asyncio.run(_archive(sys.argv[1], int(sys.argv[2]))))
