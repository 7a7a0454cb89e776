"""Two of each service under steady traffic, while faults are injected one after another."""

import asyncio
import shutil
import signal
import time
from contextlib import asynccontextmanager
from random import Random

from fiscalstream import simulator
from tests.faults import builds
from tests.faults.checker import Evidence, Verdict
from tests.faults.faults import OF_ARCHIVERS
from tests.faults.observer import Observer
from tests.faults.sender import Sender
from tests.support import archived
from tests.support.stack import Stack, eventually

PATIENCE = 180  # seconds for anything that must happen by itself


async def run_chaos(root, brokers, faults, seed, *, worker_build="", ingress_build=None):
    """Runs the faults in an order that the seed decides. A build is Python that changes the product."""
    async with Stack(root, brokers.bootstrap) as stack, simulator.FileServer() as files:
        has_archivers = any(fault in OF_ARCHIVERS for fault in faults)
        chaos = ChaosRun(stack, brokers, seed, worker_build, ingress_build, files if has_archivers else None)
        verdict = Verdict(await chaos.run(chaos.chance.sample(faults, len(faults))))
        # Otherwise the stack prints the end of every log, which here would bury the verdict.
        while stack.services:
            stack.services.pop().stop()
    return verdict


class ChaosRun:
    """The first ingress and the first worker reach Kafka over `brokers.link`, and the others directly."""

    def __init__(self, stack, brokers, seed, worker_build, ingress_build, files):
        self.stack, self.brokers, self.chance = stack, brokers, Random(seed)
        paths = brokers.linked_bootstrap, brokers.bootstrap
        self.ingresses = [stack.launch("ingress", ingress_build, KAFKA_BOOTSTRAP=path) for path in paths]
        self.workers = [
            stack.launch("worker", builds.WARMS_UP_EARLY + worker_build, KAFKA_BOOTSTRAP=path) for path in paths
        ]
        self.files, self._archive = files, (stack.root / "archive").as_uri()
        self.archivers = [
            stack.launch("archiver", ARCHIVE_URL=self._archive, ARCHIVE_HOSTS=files.host) for _ in paths if files
        ]
        self.sender, self.observer = Sender(self.ingresses, seed, files and files.url), Observer(stack, seed)
        self.writes_fail = False  # a fault sets it, and it excuses a worker's exit until all is calm again
        self._injected, self._exits, self._surprises = [], [], []
        self._held, self._began = set(), time.monotonic()

    async def run(self, faults):
        stack, observer = self.stack, self.observer
        await stack.ready(*self.ingresses, *self.workers, *self.archivers, timeout=PATIENCE)
        async with asyncio.TaskGroup() as tasks:
            jobs = self._supervise(), observer.subscribe(), *map(observer.question, self.workers)
            watching, sending = [tasks.create_task(job) for job in jobs], tasks.create_task(self.sender.run())
            await self._noting("the faults", self._inject(faults))
            self.sender.has_more = False
            await sending
            await self._noting("settling", stack.settle(PATIENCE))
            if self.archivers:
                await self._noting("the archive", self._check_archive())
            for task in watching:
                task.cancel()
        return await self._evidence()

    # For the faults

    def say(self, words):
        print(f"{time.monotonic() - self._began:6.1f} s  {words}", flush=True)

    def expect(self, is_so, what):
        if not is_so:
            self._surprises.append(f"{self._injected[-1]}: expected {what}")

    async def until(self, check):
        return await eventually(check, PATIENCE, every=0.1)

    async def stop(self, service, number):
        if not service.alive:
            self._exited(service)
            return
        status = await asyncio.to_thread(service.stop, number)
        if number == signal.SIGTERM:
            words = _last_words(service)
            self.expect(status == 0 and '"error"' not in words, f"a clean stop, not status {status} after {words}")

    @asynccontextmanager
    async def down(self, service, number=signal.SIGKILL, *, wipe=False):
        """The service is gone for the block, and then started again."""
        self._held.add(service)
        await self.stop(service, number)
        if wipe:
            shutil.rmtree(service.directory, ignore_errors=True)
        try:
            yield
        finally:
            service.start()
            self._held.remove(service)

    async def restart(self, service, number=signal.SIGKILL, *, wipe=False):
        async with self.down(service, number, wipe=wipe):
            pass

    async def is_ready(self, service):
        return (await self.stack.get(service, "/readyz"))[0] == 200

    async def metric(self, worker, name):
        return await self.stack.metric(worker, f"fiscalstream_worker_{name}")

    async def flowing(self, records=5, partitions=None):
        """Returns once that many partitions of the status topic have grown, or by default all."""
        before, partitions = self.observer.records.copy(), partitions or self.stack.settings.partitions

        def partitions_grow():
            return sum(count >= before[n] + records for n, count in self.observer.records.items()) >= partitions

        await self.until(partitions_grow)

    async def calm(self):
        async def all_are_ready():
            return all([await self.is_ready(service) for service in self.ingresses + self.workers])

        await self.until(all_are_ready)
        await self.flowing()
        await self.until(all_are_ready)

    # The run

    async def _inject(self, faults):
        await self.calm()
        for fault in faults:
            await asyncio.sleep(self.chance.uniform(0, 1))
            self._injected.append(fault.__name__)
            self.say(fault.__name__.replace("_", " "))
            await fault(self)
            await self.calm()
            self.writes_fail = False

    async def _check_archive(self):
        async def is_finished():
            names = [f"fiscalstream_archiver_{name}" for name in ("lag_records", "waiting_files", "retrying_files")]
            is_busy = any([await self.stack.metric(one, name) for one in self.archivers for name in names])
            return not is_busy and archived.is_finished(await self.stack.documents())

        await eventually(is_finished, 700, every=5)  # a retry may be ten minutes away
        for archiver in self.archivers:
            self._held.add(archiver)
            await self.stop(archiver, signal.SIGTERM)
        await self.stack.settle(PATIENCE)
        count, faults = await archived.faults_of(self._archive, await self.stack.documents())
        self.say(f"{count} files linked, {len(faults)} not archived as they should be")
        self._surprises += faults

    async def _noting(self, what, job):
        """What never recovers is a finding, and the rest is still checked."""
        try:
            return await job
        except AssertionError as error:
            self._surprises.append(f"{what}, after {self._injected[-1:]}: {error}")

    async def _supervise(self):
        while True:
            for service in self.ingresses + self.workers + self.archivers:
                if service not in self._held and not service.alive:
                    self._exited(service)
                    service.start()
            await asyncio.sleep(0.5)

    def _exited(self, service):
        self.say(words := f"{service.directory.name} exited: {_last_words(service)}")
        if service.name != "ingress":
            self._exits.append((words, self.writes_fail))
        else:
            self._surprises.append(words)

    async def _evidence(self):
        stack, sender, topics = self.stack, self.sender, self.stack.topics
        self.say("checking")
        deliveries, status, notices, dead_letters = [
            [(r.key.decode(), r.value) for r in await stack.read(topic) if "fiscalstream-hop" not in dict(r.headers)]
            for topic in (topics.deliveries, topics.status, topics.notices, topics.dead_letters)
        ]
        published = {subject for subject, _ in status}
        views = {"the survivors": await self._noting("the survivors", self._views(self.workers[1], published))}
        for worker in self.workers:
            await asyncio.to_thread(worker.stop, signal.SIGTERM)
        fresh = stack.launch("worker", self.workers[1].patch)
        views["an empty disk"] = await self._noting("an empty disk", self._views(fresh, published))
        return Evidence(
            *(sender.acknowledged, sender.unacknowledged, sender.slowest, sender.outcomes, sender.notices),
            *(deliveries, status, notices, dead_letters, self.observer.observations),
            {who: documents or {} for who, documents in views.items()},
            *(self._injected, self._exits, self._surprises),
        )

    async def _views(self, worker, published):
        """All that it lists, and by subject the merged, which no list shows."""
        documents = {d["subject"]: d for d in await self.stack.listing("/v1/documents", worker)}
        for subject in published - documents.keys():
            status, document = await self.stack.view(f"/v1/documents/{subject}", worker)
            if status == 200 and document["status"] == "merged":
                documents[subject] = document
        return documents


def _last_words(service):
    return service.log.strip().rpartition("\n")[2][:300]
