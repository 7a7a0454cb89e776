"""Importing a ZIP of signed notes, and the worker's share of that."""

import asyncio
import zipfile
from pathlib import Path

import orjson

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.ours import Worker
from benchmarks.rig import Bench, Rig
from fiscalstream import simulator
from fiscalstream.archive.storage import StoredFile


async def measure(bench: Bench) -> Figures:
    """The command's figures include its start, and its questions to a worker that is applying the notes meanwhile."""
    figures = Figures()
    keys = [simulator.make_key("nfce" if n % 4 else "nfe", n) for n in range(1, bench.size(20_000, 1_000) + 1)]
    packed = bench.broker.directory.parent / "notes.zip"
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as notes:
        for key in keys:
            notes.writestr(f"{key}-procNFe.xml", simulator.note_xml(key))
    for _ in range(bench.runs):
        async with Rig(bench) as rig:
            worker, archive = (await Worker(rig).started()).service, rig.root / "archive"
            settings = rig.variables | {"ARCHIVE_URL": archive.as_uri(), "API_URL": worker.url}
            idle_cpu = meters.cpu_seconds(worker)
            cpu, seconds, peak_mib = await asyncio.to_thread(meters.command_cost, ["import", str(packed)], settings)
            await rig.worked_off(worker, len(keys))
            worker_cpu = meters.cpu_seconds(worker) - idle_cpu
            await _check(rig, archive, keys)
            figures.add(
                "command",
                files=len(keys),
                per_cpu_second=len(keys) / cpu,
                per_second=len(keys) / seconds,
                peak_mib=peak_mib,
            )
            figures.add("worker", cpu_us=worker_cpu / len(keys) * 1e6, peak_mib=meters.peak_mib(worker))
    return figures


async def _check(rig: Rig, archive: Path, keys: list[str]) -> None:
    found = {}
    async for _, value in rig.records(rig.topics.status):
        document = orjson.loads(value)["data"]["document"]
        found[document["access_key"]] = document["status"], document["total"]
    checks.same("imported notes", found, {key: ("authorized", simulator.total_of(key)) for key in keys})
    for key in keys:
        content = simulator.note_xml(key)
        stored = archive / StoredFile.of("xml", key, content).name
        if not stored.is_file() or stored.read_bytes() != content:
            raise checks.WrongOutputError(f"the archive lacks the file of {key}")
