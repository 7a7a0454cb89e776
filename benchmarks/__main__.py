"""Measures Fiscalstream beside its peers, and rewrites the figures of docs/performance.md."""

import argparse
import asyncio
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import uvloop

from benchmarks import report, results, rig
from benchmarks.checks import WrongOutputError
from benchmarks.contenders import ROOT
from benchmarks.meters import Figures
from benchmarks.parts import (
    archiver,
    backup,
    failover,
    imports,
    ingress,
    latency,
    package,
    queries,
    scale,
    standby,
    waiting,
    workers,
)
from fiscalstream.settings import PREFIX

_ALONE = {
    "workers": workers,
    "scale": scale,
    "standby": standby,
    "ingress": ingress,
    "latency": latency,
    "waiting": waiting,
    "backup": backup,
    "failover": failover,
    "archiver": archiver,
    "import": imports,
    "package": package,
}
_PARTS = (*_ALONE, "queries", "export")


async def _measured(bench: rig.Bench, parts: list[str]) -> AsyncIterator[dict[str, Figures]]:
    for name, part in _ALONE.items():
        if name in parts:
            print(name, flush=True)
            yield {name: await part.measure(bench)}
    if shared := [name for name in ("queries", "export") if name in parts]:
        print(" and ".join(shared), flush=True)
        yield await queries.measure(bench, with_queries="queries" in parts, with_export="export" in parts)


async def _run(parts: list[str], runs: int, is_quick: bool, scratch: Path, home: Path) -> None:
    task = asyncio.current_task()
    assert task
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)  # so that no child outlives us
    async with rig.broker(scratch) as broker:
        began = time.monotonic()
        async for measured in _measured(rig.Bench(broker, runs, is_quick), parts):
            for name, figures in measured.items():
                results.save(home / report.RESULTS, name, figures)
                report.show(home, name)
            report.write(home)
            print(f"  {time.monotonic() - began:.0f} s so far\n", flush=True)
            gc.collect()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(_PARTS)}; by default all")
    parser.add_argument("--runs", type=int, help="of each measurement that has a spread: 3, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, written under build/quick: a trial only")
    parser.add_argument("--redraw", action="store_true", help="only rewrite the page and chart from the saved results")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(_PARTS):
        parser.error(f"there is no part {unknown.pop()}: choose from {', '.join(_PARTS)}")
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    home = ROOT / "build" / "quick" if options.quick else ROOT
    if options.redraw:
        report.write(home)
        return
    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]
    gc.disable()  # a pause of this process would be charged to whatever it is timing
    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # it warns of each retry on a topic that is new
    runs = options.runs or (1 if options.quick else 3)
    (ROOT / "build").mkdir(exist_ok=True)
    # Not in /tmp, which may be memory; and away from the checkout's .env.
    with TemporaryDirectory(prefix="bench-", dir=ROOT / "build") as scratch, chdir(scratch):
        try:
            uvloop.run(_run(options.parts or list(_PARTS), runs, options.quick, Path(scratch), home))
        except WrongOutputError as error:
            sys.exit(f"Wrong output, so this part's figures are not saved: {error}")
        except (asyncio.CancelledError, KeyboardInterrupt):
            sys.exit("Stopped. The parts that had finished are saved.")


if __name__ == "__main__":
    main()
