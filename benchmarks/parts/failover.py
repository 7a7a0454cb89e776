"""How long changes and look-ups stall while workers are restarted, added, replaced and killed."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from itertools import count, pairwise
from random import Random

import orjson

from benchmarks import checks
from benchmarks.groups import POLL_SECONDS, Group, KafkaStreams, Ours
from benchmarks.meters import Figures
from benchmarks.rig import Bench, Rig
from tests.support.stack import eventually

GROUPS = {"ours": Ours, "kafka_streams": KafkaStreams}
# In the order in which they happen to one group, which starts with two workers.
EVENTS: dict[str, tuple[str, Callable[[Group], Awaitable[None]]]] = {
    "none": ("No event", lambda _: asyncio.sleep(5)),
    "restart": ("Rolling restart of two", Group.restart_each),
    "add": ("A third added", Group.add_one),
    "replace": ("One replaced, with an empty disk", Group.replace_one),
    "kill": ("One killed", Group.kill_one),
}
_DAYS = 20  # into which the load is cut
_TICK_SECONDS = 0.025  # between two deliveries, and between two look-ups
_AFTER_SECONDS = 5  # of watching a group that looks balanced, in case another rebalance follows
_STALLED_SECONDS = 180


async def measure(bench: Bench) -> Figures:
    """Runs once, and one group at a time."""
    figures, documents = Figures(), bench.size(100_000, 2_000)
    for name, kind in GROUPS.items():
        async with Rig(bench) as rig:
            group = kind(rig)
            await _load(group, documents)
            figures.add(name, documents=documents)
            async with rig.following() as read:
                client = Client(group, read)
                for event, (_, cause) in EVENTS.items():
                    figures.add(f"{name}.{event}", **await _timed(group, client, cause, bench.size(60, 20)))
            await rig.worked_off(group.workers[0])
            await group.check_output()
    return figures


async def _load(group: Group, documents: int) -> None:
    """The workers start on empty topics, where Kafka Streams too is balanced at once."""
    for _ in range(2):
        await group.add_one()
    for _ in range(_DAYS):
        await group.deliver(group.rig.traffic.day(documents // _DAYS).webhooks)
    await group.rig.worked_off(group.workers[0])
    await eventually(group.is_balanced, _STALLED_SECONDS, POLL_SECONDS)


class Client:
    """Sends new documents and looks up old ones. Times are by time.perf_counter."""

    def __init__(self, group: Group, read: list[tuple[float, bytes]]) -> None:
        self._group, self._rig, self._read = group, group.rig, read
        # Those of the company's own, which both groups keep under their subject.
        self._subjects = [subject for subject in self._rig.traffic.outcomes if subject.count("/") == 3]
        self._chance = Random(1)

    async def longest_wait(self, until: asyncio.Event) -> float:
        """From when a delivery was due to its first status record."""
        due, began, first = {}, time.perf_counter(), len(self._read)
        for n in count():
            await asyncio.sleep((at := began + n * _TICK_SECONDS) - time.perf_counter())
            webhook = self._rig.traffic.new_document()
            due[webhook.event_id] = at
            await self._group.deliver([webhook])
            if until.is_set():
                break
        arrived: dict[str, float] = {}
        deadline = time.perf_counter() + _STALLED_SECONDS
        while missing := due.keys() - arrived.keys():
            if time.perf_counter() > deadline:
                raise checks.WrongOutputError(f"{len(missing)} deliveries got no status record")
            await asyncio.sleep(POLL_SECONDS)
            for at, record in self._read[first:]:
                arrived.setdefault(self._group.event_id(orjson.loads(record)), at)
        return max(arrived[event_id] - at for event_id, at in due.items())

    async def longest_gap(self, until: asyncio.Event) -> float:
        """Between two answers. It insists on each document, or other partitions' answers would hide a gap."""
        answered = [time.perf_counter()]
        while not until.is_set():
            subject = self._chance.choice(self._subjects)
            while not await self._is_answered(subject):
                if time.perf_counter() - answered[-1] > _STALLED_SECONDS:
                    raise checks.WrongOutputError(f"no worker answers for {subject}")
                await asyncio.sleep(_TICK_SECONDS)
            answered.append(time.perf_counter())
            await asyncio.sleep(_TICK_SECONDS)
        return max(later - earlier for earlier, later in pairwise(answered))

    async def _is_answered(self, subject: str) -> bool:
        for worker in list(self._group.workers):
            status, answer = await self._rig.get(worker, f"/v1/documents/{subject}")
            if status == 200:
                self._group.check_answer(subject, answer)
                return True
            if status not in (503, None):
                raise checks.WrongOutputError(f"the look-up of {subject} was answered {status}")
        return False


async def _timed(
    group: Group, client: Client, cause: Callable[[Group], Awaitable[None]], patience: float
) -> dict[str, float]:
    """Waits for balance for `patience` seconds after the event's last step. If none came, `is_balanced` is 0."""
    over = asyncio.Event()

    async def event() -> tuple[float, bool]:
        await asyncio.sleep(1)  # for the client's traffic to start
        began = time.perf_counter()
        await cause(group)
        deadline = time.perf_counter() + patience
        while not (is_balanced := await group.is_balanced()) and time.perf_counter() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        seconds = time.perf_counter() - began
        await asyncio.sleep(_AFTER_SECONDS)
        over.set()
        return seconds, is_balanced

    wait, gap, (seconds, is_balanced) = await asyncio.gather(
        client.longest_wait(over), client.longest_gap(over), event()
    )
    return {
        "changes_s": wait,
        "look_ups_s": gap,
        "balance_s": seconds,
        "is_balanced": int(is_balanced),
        "load_average": os.getloadavg()[0],
    }
