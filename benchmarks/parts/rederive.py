"""An upgrade on the load of `queries`: the worker comes back with later rules, and derives every document again."""

import signal
import time
from contextlib import closing

import orjson

from benchmarks import checks, meters
from benchmarks.meters import Figures
from benchmarks.rig import Rig
from streams.store.database import open_for_reading
from tests.support.stack import eventually


async def measure(rig: Rig, figures: Figures, size: str, documents: int) -> None:
    """The rules are the same under a higher number, so nothing may be published."""
    worker, published = rig.worker, await rig.count(rig.topics.status)
    worker.stop(signal.SIGTERM)
    rules = max(_oldest_rules(rig)) + 1
    worker.patch = f"from fiscalstream.lifecycle import fold\nfold.RULES_VERSION = {rules}"
    began = time.monotonic()
    worker.start()
    await rig.ready(worker)
    cpu, ready = meters.cpu_seconds(worker), time.monotonic()
    await eventually(lambda: _oldest_rules(rig) == {rules}, timeout=1800, every=0.25)
    cpu, seconds = meters.cpu_seconds(worker) - cpu, time.monotonic() - ready
    figures.add(size, restart_s=ready - began, rederive_s=seconds, rederive_us=cpu / documents * 1e6)
    checks.same("status records", {"count": await rig.count(rig.topics.status)}, {"count": published})


def _oldest_rules(rig: Rig) -> set[int]:
    """Of each partition."""
    found = set()
    for path in rig.worker.directory.glob("store/*.sqlite3"):
        with closing(open_for_reading(path)) as db:
            found.add(orjson.loads(db.execute("SELECT json FROM progress").fetchone()[0])["oldest_rules"])
    return found
