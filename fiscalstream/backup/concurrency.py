"""Working on a few partitions or segments at a time, which is what bounds memory."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

_AT_ONCE = 4
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


async def in_parallel(work: Callable[[_Item], Awaitable[_Result]], items: Iterable[_Item]) -> list[_Result]:
    """The results in order. The first error cancels the rest and is raised."""
    waiting, results = enumerate(items), {}

    async def take_items() -> None:
        for index, item in waiting:
            results[index] = await work(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(_AT_ONCE):
                group.create_task(take_items())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [results[index] for index in range(len(results))]
