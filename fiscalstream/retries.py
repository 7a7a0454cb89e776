"""Retrying and polling at a fixed interval. Cancel the caller, as `asyncio.timeout` does, to end either early."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import tenacity

_Result = TypeVar("_Result")
_Errors = type[Exception] | tuple[type[Exception], ...]


async def retry(
    attempt: Callable[[], Awaitable[_Result]],
    *,
    on: _Errors,
    every: float,
    within: float | None = None,
    unless: _Errors = (),
    on_retry: Callable[[BaseException], None] = lambda _: None,
) -> _Result:
    """Calls `attempt` again, `every` seconds after it raises one of `on` that is not one of `unless`.

    No attempt starts later than `within` seconds after the first: the last error is raised instead.
    """

    async def call() -> _Result:  # tenacity would not await what a lambda returns
        return await attempt()

    def report(state: tenacity.RetryCallState) -> None:
        if state.outcome and (error := state.outcome.exception()):
            on_retry(error)

    return await tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception(lambda error: isinstance(error, on) and not isinstance(error, unless)),
        wait=tenacity.wait_fixed(every),
        stop=tenacity.stop_never if within is None else tenacity.stop_before_delay(within),
        before_sleep=report,
        sleep=asyncio.sleep,
        reraise=True,
    )(call)


async def poll(check: Callable[[], Awaitable[bool]], *, every: float) -> None:
    """Returns once `check` gives True. An error in it is raised at once."""
    while not await check():
        await asyncio.sleep(every)
