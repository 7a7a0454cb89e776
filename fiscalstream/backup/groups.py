"""Consumer groups' committed offsets: the workers' and the subscribers'."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import orjson
from aiokafka import errors
from aiokafka.protocol.commit import OffsetCommitRequest, OffsetFetchRequest

from fiscalstream.backup.concurrency import in_parallel
from fiscalstream.backup.manifest import Commit
from fiscalstream.client.group_offsets import RETENTION_MS
from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.raw_client import retried
from fiscalstream.kafka.topics import Topics

_NOT_A_MEMBER = -1, ""  # a generation and a member id


async def commits_of(admin: Any, group: str, topics: Topics) -> list[Commit]:
    fields = {topic: field for field, topic in topics._asdict().items()}

    async def attempt() -> list[Commit]:
        answer = await admin._send_request(OffsetFetchRequest(group, None), await admin.find_coordinator(group))
        found: list[Any] = [(fields[t], *entry) for t, entries in answer.topics if t in fields for entry in entries]
        _raise_first([answer.error_code, *(code for *_, code in found)], group)
        return [Commit(topic=field, partition=n, offset=at, metadata=about or "") for field, n, at, about, _ in found]

    return await retried(attempt)


async def workers_of(admin: Any, topics: Topics, group: str) -> list[Commit]:
    return [one for one in await commits_of(admin, group, topics) if one.topic == "deliveries"]


async def subscribers_of(admin: Any, topics: Topics, workers: str) -> dict[str, list[Commit]]:
    """Of the groups that this user may describe, those with an offset in one of the topics."""
    found = {}

    async def look_at(group: str) -> None:
        with suppress(errors.GroupAuthorizationFailedError):
            if commits := await commits_of(admin, group, topics):
                found[group] = commits

    await in_parallel(look_at, {group for group, *_ in await retried(admin.list_consumer_groups)} - {workers})
    return found


async def commit(admin: Any, group: str, topics: Topics, commits: Iterable[Commit]) -> None:
    """Raises UnknownMemberIdError while the group has members."""
    entries = defaultdict(list)
    for one in commits:
        entries[getattr(topics, one.topic)].append((one.partition, one.offset, one.metadata))

    async def attempt() -> None:
        request = OffsetCommitRequest(group, *_NOT_A_MEMBER, RETENTION_MS, list(entries.items()))
        answer = await admin._send_request(request, await admin.find_coordinator(group))
        _raise_first([code for _, partitions in answer.topics for _, code in partitions], group)

    if entries:
        await retried(attempt)


async def members_of(admin: Any, group: str) -> list[Any]:
    async def members() -> list[Any]:
        (answer,) = await admin.describe_consumer_groups([group])
        ((code, _, _, _, _, found, *_),) = answer.groups
        _raise_first([code], group)
        return list(found)

    return await retried(members)


async def require_no_workers(admin: Any, group: str) -> None:
    if await members_of(admin, group):
        raise TryAgainError(f"the group {group} has members: stop the workers, and let their sessions time out")


def checkpoint_in(commit: Commit) -> dict[str, Any]:
    """The metadata, if a worker wrote it. streams/processor/checkpoint.py says what it means."""
    with suppress(ValueError):
        if isinstance(about := orjson.loads(commit.metadata), dict) and "ends" in about:
            return about
    return {}


def processed_offsets(workers: Iterable[Commit], partitions: int) -> list[int]:
    """By partition, an offset below which no delivery will write a row any more. It is counted as rows count it."""
    known = {one.partition: one.offset + about.get("base", 0) for one in workers if (about := checkpoint_in(one))}
    return [known.get(n, 0) for n in range(partitions)]


def _raise_first(codes: list[int], group: str) -> None:
    for code in filter(None, codes):
        raise errors.for_code(code)(group)
