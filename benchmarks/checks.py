"""No figure counts unless the output behind it is right. Each check raises WrongOutputError."""

import csv
from collections import defaultdict
from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

import orjson

from fiscalstream.simulator import Outcome
from tests.support.stack import outcome_of

Records = AsyncIterable[tuple[bytes, bytes]]  # keys and values, each partition's in order


class WrongOutputError(Exception):
    pass


def same(what: str, found: Mapping[Any, Any], expected: Mapping[Any, Any]) -> None:
    if found != expected:
        wrong = [key for key in found.keys() | expected.keys() if found.get(key) != expected.get(key)]
        example = f"{wrong[0]!r:.200} is {found.get(wrong[0])!r:.200} and not {expected.get(wrong[0])!r:.200}"
        raise WrongOutputError(f"{len(wrong)} of {len(expected)} {what} are wrong: {example}")


async def whole_job(status: Records, outcomes: Mapping[str, Outcome]) -> None:
    """Nothing crashes in a benchmark, so a version may not even repeat."""
    versions: dict[str, int] = {}
    found: dict[str, Outcome] = {}
    async for key, value in status:
        subject, document = key.decode(), orjson.loads(value)["data"]["document"]
        versions[subject] = due = versions.get(subject, 0) + 1
        if document["version"] != due:
            raise WrongOutputError(f"{subject} has version {document['version']} where {due} was due")
        found[subject] = outcome_of(document)
    same("documents", {subject: end for subject, end in found.items() if end.status != "merged"}, outcomes)


async def last_documents(status: Records) -> dict[bytes, bytes]:
    """Without the fields that depend on when, and in which order, the hops arrived."""
    last = {}
    async for key, value in status:
        document = orjson.loads(value)["data"]["document"] | dict.fromkeys(("version", "updated_at", "status_since"))
        last[key] = b"" if document["status"] == "merged" else orjson.dumps(document)
    return {key: document for key, document in last.items() if document}


async def without_repeats(status: Records) -> Records:
    """Drops a record only if it repeats an earlier one byte for byte."""
    seen = set()
    async for record in status:
        if record not in seen:
            seen.add(record)
            yield record


class SmallJob:
    """What the small job must emit: for each key, each event once, numbered in the order of arrival."""

    def __init__(self) -> None:
        self.records = 0
        self._events: defaultdict[bytes, dict[str, bytes]] = defaultdict(dict)

    def given(self, key: bytes, event_id: str, body: bytes) -> None:
        self.records += event_id not in self._events[key]
        self._events[key].setdefault(event_id, body)

    def event_ids(self, key: bytes) -> list[str]:
        return list(self._events[key])

    async def check(self, status: Records) -> None:
        found: defaultdict[bytes, list[Any]] = defaultdict(list)
        async for key, value in status:
            found[key].append(orjson.loads(value))
        expected = {
            key: [
                {"event_id": event_id, "version": version, "latest": orjson.loads(body)}
                for version, (event_id, body) in enumerate(events.items(), 1)
            ]
            for key, events in self._events.items()
        }
        same("keys", found, expected)


def export(lines: Iterable[str], month: str, statuses: Mapping[str, str]) -> int:
    """Each key of `statuses` has one row, with that status, and no row is of another month. Returns the rows."""
    found: dict[str, str] = {}
    for row in csv.DictReader(lines):
        if row["access_key"] in found or row["month"] != month:
            raise WrongOutputError(f"the row of {row['access_key']} is repeated or of another month")
        found[row["access_key"]] = row["status"]
    same("rows", {key: found.get(key) for key in statuses}, statuses)
    return len(found)
