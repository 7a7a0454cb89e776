import signal
from contextlib import suppress

import aiohttp
import pytest

from tests.support.stack import AUTH, eventually

LISTS = [
    "documents?limit=1000",
    "notices?",
    "dead-letters?",
    "attention?limit=1000",
    "months/2026-12?",
    "months/2026-12.csv",
]


async def test_while_a_worker_is_gone_an_answer_is_whole_or_a_503_and_a_cursor_outlives_it(cluster):
    survivor, victim = cluster.workers

    async def ask(path):
        async with cluster.http.get(f"{survivor.url}/v1/{path}", headers=AUTH) as answer:
            if answer.status == 200:
                with suppress(aiohttp.ClientPayloadError):  # an export that a rebalance caught midway
                    return await answer.read()
                return None
            # Not an assertion, which `eventually` would forgive.
            if (answer.status, answer.content_type) != (503, "application/problem+json"):
                pytest.fail(f"{path} got {answer.status}")
            if int(answer.headers["Retry-After"]) < 1:
                pytest.fail(f"{path} was told to retry at once")
            return None

    look_ups = [f"documents/{story.subject}" for story in cluster.day.cases if story.outcome][:24]
    before = {path: await ask(path) for path in LISTS + look_ups}
    assert all(before.values())
    pages = {}
    for path in ("documents?", "documents?updated_since=2020-01-01&", "notices?", "attention?", "months/2026-12?"):
        whole, (_, page) = await cluster.listing(f"/v1/{path}"), await cluster.view(f"/v1/{path}limit=3", victim)
        pages[f"/v1/{path}cursor={page['next']}&limit=1000"] = whole[3:]

    async def refused():
        answers = {path: await ask(path) for path in before}
        if wrong := [path for path, answer in answers.items() if answer not in (None, before[path])]:
            pytest.fail(f"not as before: {wrong}")
        return {path for path, answer in answers.items() if answer is None}

    async def is_whole():
        return not await refused()

    victim.stop(signal.SIGKILL)
    try:
        at_first = await refused()
        assert at_first > set(LISTS)
        assert set(look_ups) - at_first, "the survivor should still answer for its own"
        await eventually(is_whole, every=0.05)
        for path, rest in pages.items():
            assert await cluster.view(path, survivor) == (200, {"items": rest, "next": None})
    finally:
        victim.start()
        await cluster.shared()

    # The survivor's store still holds the partitions that have gone back, and must not list them as well.
    await eventually(is_whole)
    for path, rest in pages.items():
        assert await cluster.view(path, victim) == (200, {"items": rest, "next": None})
