"""Backing up and restoring, beside processing the same deliveries."""

import asyncio
import uuid
from collections import defaultdict
from itertools import zip_longest

from benchmarks import checks
from benchmarks.meters import Figures, command_cost
from benchmarks.ours import Worker
from benchmarks.rig import Bench, Rig
from fiscalstream.kafka.topics import Topics

_FIELDS = "deliveries", "rows", "status", "notices"


async def measure(bench: Bench) -> Figures:
    """A backlog leaves large batches. Light traffic leaves one record in each, which is the dearest to copy."""
    figures = Figures()
    async with Rig(bench) as rig, Rig(bench) as light:
        worker = await Worker(rig).started()
        # What starting the commands and creating the topics cost.
        empty = [await _round_trip(rig) for _ in range(bench.runs)]
        day = rig.traffic.day(bench.size(40_000, 1_000))
        figures.add("processing", **await rig.work_off(worker.service, day.webhooks))
        worker.stop()
        await _copy_singly(rig, light)
        deliveries = rig.traffic.deliveries
        for suffix, source in [("", rig), ("_light", light)] * bench.runs:
            for name, (cpu, seconds, peak_mib) in (await _round_trip(source)).items():
                cpu_us = (cpu - min(start[name][0] for start in empty)) / deliveries * 1e6
                figures.add(name + suffix, cpu_us=cpu_us, seconds=seconds, peak_mib=peak_mib, size=deliveries)
    return figures


async def _copy_singly(source: Rig, target: Rig) -> None:
    partitions = defaultdict(list)
    for field in _FIELDS:
        topic = getattr(target.topics, field)
        for one in await source.read(getattr(source.topics, field)):
            partitions[topic, one.partition].append((topic, one.partition, one.key, one.value, list(one.headers)))
    for one_of_each in zip_longest(*partitions.values()):
        await target.publisher.send(filter(None, one_of_each))


async def _round_trip(rig: Rig) -> dict[str, tuple[float, float, float]]:
    prefix = f"t{uuid.uuid4().hex[:8]}"
    url = (rig.root / prefix).as_uri()
    costs = {
        "backup": await asyncio.to_thread(command_cost, ["backup", url], rig.variables),
        "restore": await asyncio.to_thread(command_cost, ["restore", url], rig.variables | {"TOPIC_PREFIX": prefix}),
    }
    for field in _FIELDS:
        source, copy = getattr(rig.topics, field), getattr(Topics.under(prefix), field)
        checks.same("restored topics", {field: await _checksum(rig, copy)}, {field: await _checksum(rig, source)})
    return costs


async def _checksum(rig: Rig, topic: str) -> int:
    return sum([hash(record) async for record in rig.records(topic)])
