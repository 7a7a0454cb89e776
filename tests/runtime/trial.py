"""An installation whose workers run a changed build, for the tests of the runtime."""

from tests.support.build import result
from tests.support.stack import Stack, eventually

NAMES = [f"F{n}" for n in range(12)]  # some in each of four partitions
DELIVERIES = [result(1, "Autorizada", "dce", name) for name in NAMES]
CANCELLATIONS = [result(2, "Cancelada", "dce", name) for name in NAMES]
SUBJECTS = [f"shop/dce/7001/{name}" for name in NAMES]
PRELUDE = """
import asyncio, contextlib, os, sqlite3, time
from streams.processor.pipeline import Pipeline
from streams.queries import router
from streams.runtime.membership import Membership
from streams.runtime import assignment, assignor, consumer, recovery, table
from streams.store.partition import PartitionStore
def around(owner, name):
    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))
    return install
def armed():
    return os.path.exists("armed")
"""
# While the trial is armed, the worker gets no rows from the changelog.
HELD_RESTORE = """
@around(recovery, "fetch")
async def _(original, *args):
    return await (asyncio.sleep(0.1, {}) if armed() else original(*args))
"""


class Trial(Stack):
    """`worker` starts the build on trial, with whatever makes its fault certain rather than rare."""

    build = ""

    def worker(self, provocation="", **settings):
        patch = f"{provocation}\n{self.build}".strip()
        return self.launch("worker", patch and PRELUDE + patch, **settings)

    def arm(self, is_armed=True):
        (self.root / "armed").touch() if is_armed else (self.root / "armed").unlink()

    async def filled(self, provocation=""):
        """A worker that has committed DELIVERIES."""
        await self.publish(*DELIVERIES)
        await self.ready(worker := self.worker(provocation))
        await self.settle()
        return worker

    async def ready_or_exited(self, worker):
        async def has_decided():
            return not worker.alive or (await self.get(worker, "/readyz"))[0] == 200

        await eventually(has_decided)

    async def settled_or_exited(self, worker):
        await self.settle(unless=lambda: not worker.alive)

    async def statuses(self, worker):
        """Those of the HTTP answers for SUBJECTS."""
        return {(await self.get(worker, f"/v1/documents/{subject}"))[0] for subject in SUBJECTS}

    async def gauge(self, worker, name):
        return await self.metric(worker, f"fiscalstream_worker_{name}")

    async def until_gauge(self, worker, name, value):
        async def has_the_value():
            return await self.gauge(worker, name) == value

        await eventually(has_the_value)
