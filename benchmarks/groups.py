"""A group of workers with one standby for each partition: ours, and Kafka Streams'."""

import asyncio
import shutil
import signal
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from benchmarks import checks
from benchmarks.contenders import kafka_streams
from benchmarks.rig import PARTITIONS, Rig
from benchmarks.traffic import as_received
from fiscalstream.simulator import Webhook
from fiscalstream.tffiscal.routing import key_for
from tests.support.processes import Service
from tests.support.stack import eventually, outcome_of, outcomes_of

SESSION_TIMEOUT = 10
POLL_SECONDS = 0.25
_READY_SECONDS = 600
_NEAR_ZERO_LAG = 100  # changelog records of one partition


class Load(NamedTuple):
    """How many partitions a worker holds."""

    actives: int
    standbys: int


def is_balanced(loads: Sequence[Load]) -> bool:
    """Every partition has an owner and one standby, and no worker owns two partitions more than another."""
    actives, standbys = zip(*loads, strict=True)
    return sum(actives) == sum(standbys) == PARTITIONS and max(actives) - min(actives) <= 1


class Group(ABC):
    def __init__(self, rig: Rig) -> None:
        self.rig = rig
        self.workers: list[Service] = []
        rig.variables["SESSION_TIMEOUT"] = SESSION_TIMEOUT

    async def deliver(self, webhooks: Sequence[Webhook]) -> None:
        await self.rig.publisher.publish(as_received(webhooks))

    async def loads(self) -> list[Load]:
        """One for each worker, or none while any of them is not ready."""
        loads = []
        for worker in self.workers:
            if not worker.alive:
                raise RuntimeError(f"{worker.name} exited:\n{worker.log[-3000:]}")
            if (load := await self._load(worker)) is None:
                return []
            loads.append(load)
        return loads

    async def is_balanced(self) -> bool:
        loads = await self.loads()
        return bool(loads) and is_balanced(loads)

    async def restart_each(self) -> None:
        for worker in self.workers:
            await asyncio.to_thread(worker.stop, signal.SIGTERM)
            worker.start()
            await self._ready()

    async def add_one(self) -> None:
        self.workers.append(self._launch())
        await self._ready()

    async def replace_one(self) -> None:
        worker = await self._busiest()
        await asyncio.to_thread(worker.stop, signal.SIGTERM)
        await asyncio.to_thread(shutil.rmtree, worker.directory)
        worker.start()
        await self._ready()

    async def kill_one(self) -> None:
        worker = await self._busiest()
        self.workers.remove(worker)
        await asyncio.to_thread(worker.stop)

    async def _ready(self) -> list[Load]:
        loads: list[Load] = await eventually(self.loads, _READY_SECONDS, POLL_SECONDS)
        return loads

    async def _busiest(self) -> Service:
        """In a group that is not balanced yet, another might own nothing."""
        actives = [load.actives for load in await self._ready()]
        return self.workers[actives.index(max(actives))]

    @abstractmethod
    def _launch(self) -> Service: ...

    @abstractmethod
    async def _load(self, worker: Service) -> Load | None:
        """None while the worker is not ready."""

    @abstractmethod
    def event_id(self, record: Any) -> str:
        """Of the event that caused a status record."""

    @abstractmethod
    def check_answer(self, subject: str, answer: Any) -> None: ...

    @abstractmethod
    async def check_output(self) -> None:
        """Records may repeat, since a worker was killed."""


class Ours(Group):
    def _launch(self) -> Service:
        return self.rig.launch("worker")

    async def _load(self, worker: Service) -> Load | None:
        if (await self.rig.get(worker, "/readyz"))[0] != 200:
            return None
        names = ("fiscalstream_worker_partitions", "fiscalstream_worker_standby_partitions")
        return Load(*[int(await self.rig.metric(worker, name)) for name in names])

    def event_id(self, record: Any) -> str:
        return record["data"]["cause"]["event_id"]

    def check_answer(self, subject: str, answer: Any) -> None:
        checks.same("answers", {subject: outcome_of(answer)}, {subject: self.rig.traffic.outcomes[subject]})

    async def check_output(self) -> None:
        checks.same("documents", outcomes_of(await self.rig.documents()), self.rig.traffic.outcomes)


class KafkaStreams(Group):
    def __init__(self, rig: Rig) -> None:
        super().__init__(rig)
        self._command, self._job = kafka_streams("StreamsStandby"), checks.SmallJob()

    async def deliver(self, webhooks: Sequence[Webhook]) -> None:
        for delivery in as_received(webhooks):
            self._job.given(key_for(delivery).encode(), delivery.event_id, delivery.body)
        await super().deliver(webhooks)

    def _launch(self) -> Service:
        name = f"streams{len(self.rig.services)}"
        return self.rig.launch_peer(name, [*self._command, "{port}", str(self.rig.root / name)])

    async def _load(self, worker: Service) -> Load | None:
        """It has no readiness signal. Here it is ready when it is RUNNING, has a store, and no store lags."""
        status, tasks = await self.rig.get(worker, "/tasks")
        if status != 200 or not tasks["lags"] or max(tasks["lags"]) > _NEAR_ZERO_LAG:
            return None
        return Load(tasks["actives"], tasks["standbys"])

    def event_id(self, record: Any) -> str:
        return record["event_id"]

    def check_answer(self, subject: str, answer: Any) -> None:
        checks.same("answers", {subject: answer["seen"]}, {subject: self._job.event_ids(subject.encode())})

    async def check_output(self) -> None:
        await self._job.check(checks.without_repeats(self.rig.records(self.rig.topics.status)))
