"""The accountant's package of a month of NFC-e, from a directory, on a worker that has one core.

Alone, against a running broker: `python -m benchmarks.parts.package HOST:PORT NOTES`.
"""

import asyncio
import hashlib
import sys
import tempfile
import time
from contextlib import suppress
from decimal import Decimal
from io import BytesIO
from itertools import count
from pathlib import Path
from random import Random
from zipfile import ZipFile

import aiohttp
import psutil

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.rig import Bench
from benchmarks.traffic import APP, DECEMBER, as_received
from fiscalstream import simulator, subjects, xmlfiles
from fiscalstream.archive import reports
from fiscalstream.archive.storage import Archive
from fiscalstream.simulator.fake_document import FakeDocument
from tests.support.stack import AUTH, Stack
from tests.support.workbooks import sheet

_PATIENCE = 1800
_BATCH = 1000


async def measure(bench: Bench) -> Figures:
    return await _measure(f"127.0.0.1:{bench.broker.port}", bench.size(100_000, 1000), Path())


async def _measure(bootstrap: str, notes: int, scratch: Path | None) -> Figures:
    figures = Figures()
    with tempfile.TemporaryDirectory(dir=scratch) as directory:
        root = Path(directory).resolve()
        url, file = (root / "files").as_uri(), root / "package.zip"
        async with Stack(root, bootstrap, ARCHIVE_URL=url, PARTITIONS=8, SESSION_TIMEOUT=60) as stack:
            hashes = await _fill(stack, Archive(url), notes)
            worker = stack.launch("worker")
            await stack.settle(_PATIENCE)
            for thread in psutil.Process(worker.process.pid).threads():
                with suppress(ProcessLookupError):
                    meters.on_one_core(thread.id)
            for form in ("xlsx", "zip"):
                cpu, began = meters.cpu_seconds(worker), time.monotonic()
                await _download(stack, f"{worker.url}/v1/months/{DECEMBER:%Y-%m}.{form}", file)
                seconds, cpu = time.monotonic() - began, meters.cpu_seconds(worker) - cpu
                sizes = {"notes": notes, "mib": file.stat().st_size / 2**20, "peak_mib": meters.peak_mib(worker)}
                figures.add(form, seconds=seconds, cpu_seconds=cpu, **sizes)
            _check(file, hashes)
            for key in Random(1).sample(sorted(hashes), 5):
                began = time.perf_counter()
                await _download(stack, f"{worker.url}/v1/xml/{key}", file)
                figures.add("xml", ms=(time.perf_counter() - began) * 1000)
                checks.same("files", {key: hashlib.sha256(file.read_bytes()).hexdigest()}, {key: hashes[key]})
            stack.services.pop().stop()  # or the stack prints its log
    return figures


async def _fill(stack: Stack, archive: Archive, notes: int) -> dict[str, str]:
    """Writes each note's webhook, and what the archiver would store and report. Gives each key's SHA-256."""
    hashes, numbers, event_ids, chance = {}, count(1), count(1), Random(1)
    async with await stack.publisher() as publisher:
        for start in range(0, notes, _BATCH):
            documents = [
                FakeDocument("nfce", "7001", "11222333000181", n, DECEMBER, numbers, event_ids, chance)
                for n in range(start, min(start + _BATCH, notes))
            ]
            deliveries = list(as_received(one.result("authorized") for one in documents))
            contents = [simulator.note_xml(one.key) for one in documents]
            stored = await archive.put_all(("xml", one.key, xml) for one, xml in zip(documents, contents, strict=True))
            for one, xml, file in zip(documents, contents, stored, strict=True):
                subject = subjects.join(APP, one.kind, one.company_id, one.id)
                link, note = reports.Link(APP, subject, one.key, "xml", "", None, "-"), xmlfiles.find_note(xml, one.key)
                deliveries.append(reports.file_held(link, file.sha256, len(xml), note, is_test_app=False))
                hashes[one.key] = file.sha256
            await publisher.publish(deliveries)
    return hashes


async def _download(stack: Stack, url: str, file: Path) -> None:
    patience = aiohttp.ClientTimeout(total=_PATIENCE)
    async with stack.http.get(url, headers=AUTH, timeout=patience, raise_for_status=True) as answer:
        with file.open("wb") as saved:
            async for chunk in answer.content.iter_any():
                saved.write(chunk)


def _check(file: Path, hashes: dict[str, str]) -> None:
    with ZipFile(file) as package:
        names = [name for name in package.namelist() if name.endswith("-procNFe.xml")]
        found = {Path(name).name[:44]: hashlib.sha256(package.read(name)).hexdigest() for name in names}
        (totals,) = sheet(BytesIO(package.read("resumo.xlsx")), "Totais")
    checks.same("files", found, hashes)
    total = float(sum(Decimal(simulator.total_of(key)) for key in hashes))
    checks.same("totals", {totals["Válidas"]: totals["Valor total"]}, {len(hashes): total})


if __name__ == "__main__":
    asyncio.run(_measure(sys.argv[1], int(sys.argv[2]), None))
