"""One installation on the benchmark's broker: filling its topics, and waiting until they are processed."""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from aiokafka import TopicPartition

from benchmarks import checks, meters
from benchmarks.contenders import PEERS, ROOT
from benchmarks.traffic import Traffic, as_received
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka import records
from fiscalstream.kafka.connection import probe, reading
from fiscalstream.kafka.progress import has_caught_up
from fiscalstream.kafka.publisher import Publisher
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from fiscalstream.simulator import Webhook
from fiscalstream.tffiscal.routing import key_for
from tests.support.processes import Service, environment
from tests.support.stack import Stack, eventually

PARTITIONS = 8
_POLL_SECONDS = 0.1
_STALLED_SECONDS = 180


class Bench(NamedTuple):
    """What a part is given."""

    broker: Service
    runs: int
    is_quick: bool

    @property
    def turns(self) -> int:
        """Runs beside a peer. A ratio has the noise of two figures."""
        return self.runs if self.is_quick else self.runs + 2

    def size(self, full: int, quick: int) -> int:
        return quick if self.is_quick else full


@asynccontextmanager
async def broker(directory: Path) -> AsyncIterator[Service]:
    kafka = Service("kafka", directory / "kafka", environment())

    async def answers() -> bool:
        _must_live(kafka)
        try:
            await probe(Settings(kafka_bootstrap=f"127.0.0.1:{kafka.port}"))
        except TryAgainError:
            return False
        return True

    try:
        await eventually(answers, timeout=400)
        yield kafka
    finally:
        kafka.stop()


def _must_live(service: Service) -> None:
    if not service.alive:
        raise RuntimeError(f"{service.name} exited:\n{service.log[-3000:]}")


class Peer(Service):
    """Somebody else's program. `{port}` in its command stands for its port."""

    def __init__(self, name: str, directory: Path, env: dict[str, str], command: list[str]) -> None:
        self._command = command
        super().__init__(name, directory, env | {"PYTHONPATH": str(ROOT)})

    def command(self) -> list[str]:
        return [word.replace("{port}", str(self.port)) for word in self._command]


class Rig(Stack):
    poll_seconds = 0.1  # a start and a restore are timed by `ready`

    def __init__(self, bench: Bench, partitions: int = PARTITIONS) -> None:
        self._broker, self.traffic = bench.broker, Traffic()
        # The session must outlast the pause in `work_off`.
        super().__init__(None, f"127.0.0.1:{bench.broker.port}", PARTITIONS=partitions, SESSION_TIMEOUT=60)
        self._prefix = self.variables["TOPIC_PREFIX"]
        self.root = bench.broker.directory.parent / self._prefix
        self._exit = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.root.mkdir()
        publisher = await _connected(self.settings)
        self.publisher = await self._exit.enter_async_context(aclosing(publisher))
        self._offsets = await self._exit.enter_async_context(reading(self.settings, group_id=self._prefix))
        return await super().__aenter__()

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        for service in self.services:
            service.stop()
            if error:
                print(f"--- {service.name}\n{service.log[-2000:]}")
        await self.http.close()
        await self._exit.aclose()

    def launch_peer(self, name: str, command: list[str]) -> Service:
        self.services.append(Peer(name, self.root / name, environment(**self.variables), command))
        return self.services[-1]

    def launch_bare_aiohttp(self) -> Service:
        return self.launch_peer("aiohttp", [sys.executable, str(PEERS / "bare_aiohttp.py"), "{port}"])

    async def work_off(
        self, worker: Service, webhooks: Iterable[Webhook], small_job: checks.SmallJob | None = None
    ) -> dict[str, float]:
        """Pauses the worker, writes a backlog, and measures it from its resuming to its last commit."""
        backlog = []
        for delivery in as_received(webhooks):
            key = key_for(delivery)
            backlog.append(records.outgoing(self.publisher.installation, key, delivery))
            if small_job:
                small_job.given(key.encode(), delivery.event_id, delivery.body)
        worker.send(signal.SIGSTOP)
        await self.publisher.send(backlog)
        cpu, began = meters.cpu_seconds(worker), time.monotonic()
        worker.send(signal.SIGCONT)
        ended = await self.worked_off(worker, small_job.records if small_job else 0)
        cpu = meters.cpu_seconds(worker) - cpu
        return {"cpu_us": cpu / len(backlog) * 1e6, "per_second": len(backlog) / (ended - began)}

    async def worked_off(self, worker: Service, least_records: int = 0) -> float:
        """Waits until every delivery and hop is committed. Returns when the last status record was written.

        Textbook Faust commits ahead of its sends, hence `least_records`.
        """
        published, published_at = -1, 0.0
        partitions = self._partitions(self.topics.deliveries)
        while True:
            _must_live(worker)
            now, count = time.monotonic(), await self.count(self.topics.status)
            if count != published:
                published, published_at = count, now
            elif now - published_at > _STALLED_SECONDS:
                raise checks.WrongOutputError(f"{worker.name} stalled at {published} status records")
            elif published >= least_records:
                is_done = await has_caught_up(self._offsets, partitions)
                if is_done and await self.count(self.topics.status) == published:
                    return published_at
            await asyncio.sleep(_POLL_SECONDS)

    async def count(self, topic: str) -> int:
        return sum((await self._offsets.end_offsets(self._partitions(topic))).values())

    async def records(self, topic: str) -> AsyncIterator[tuple[bytes, bytes]]:
        """The keys and values of a whole topic, which may be larger than memory."""
        remaining = await self.count(topic)
        async with reading(self.settings, auto_offset_reset="earliest") as consumer:
            consumer.assign(self._partitions(topic))
            while remaining > 0:
                for batch in (await consumer.getmany(timeout_ms=500)).values():
                    remaining -= len(batch)
                    for record in batch:
                        yield record.key, record.value

    @asynccontextmanager
    async def subscribed(self, worker: Service) -> AsyncIterator[list[tuple[float, bytes]]]:
        """Like `following`, but leaving waits for the last record."""
        before = await self.count(self.topics.status)
        async with self.following() as read:
            yield read
            await self.worked_off(worker)
            due = await self.count(self.topics.status) - before
            await eventually(lambda: len(read) == due)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[list[tuple[float, bytes]]]:
        """Collects new status records, each with the time at which it was read."""
        read: list[tuple[float, bytes]] = []
        partitions = self._partitions(self.topics.status)
        starts = await self._offsets.end_offsets(partitions)

        async def collect(consumer: Any) -> None:
            while True:
                batches, now = await consumer.getmany(timeout_ms=500), time.perf_counter()
                read.extend((now, record.value) for batch in batches.values() for record in batch)

        async with reading(self.settings) as consumer:
            consumer.assign(partitions)
            for partition, offset in starts.items():
                consumer.seek(partition, offset)
            collecting = asyncio.create_task(collect(consumer))
            try:
                yield read
            finally:
                collecting.cancel()

    async def check_whole_job(self) -> None:
        await checks.whole_job(self.records(self.topics.status), self.traffic.outcomes)
        found = {"notices": sorted([key.decode() async for key, _ in self.records(self.topics.notices)])}
        found["dead letters"] = [key.decode() async for key, _ in self.records(self.topics.dead_letters)]
        checks.same("topics", found, {"notices": sorted(self.traffic.notices), "dead letters": []})

    def kafka_bytes(self) -> int:
        return meters.disk_bytes((self._broker.directory / "log").glob(f"{self._prefix}.*"))

    def _partitions(self, topic: str) -> list[TopicPartition]:
        return [TopicPartition(topic, n) for n in range(self.variables["PARTITIONS"])]


async def _connected(settings: Settings) -> Publisher:
    """New topics take a moment to appear."""
    return await retry(lambda: Publisher.connect(settings), on=TryAgainError, every=0.2, within=90)
