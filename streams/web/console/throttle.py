"""Slowing down an address whose sign-ins keep failing.

Behind a proxy, everyone has one address. So its attempts are not refused but made to take turns: guessing is slow,
and somebody with the right token only waits a moment.
"""

import time
from collections import OrderedDict
from dataclasses import dataclass

from aiohttp import web

FREE_FAILURES = 5
FORGET_SECONDS = 60  # after the last failure
TURN_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 5
_ADDRESSES = 10_000


@dataclass
class _Failures:
    count: int = 0
    last_at: float = 0
    turn_at: float = 0  # the latest that was given out


class Throttle:
    def __init__(self) -> None:
        self._by_address: OrderedDict[str | None, _Failures] = OrderedDict()  # the latest to fail comes last

    def turn(self, address: str | None) -> float | None:
        """The seconds that an attempt must wait before it is checked. None if too many are waiting already."""
        failures, now = self._recent(address), time.monotonic()
        if failures.count < FREE_FAILURES:
            return 0
        turn_at = max(failures.turn_at, now) + TURN_SECONDS
        if turn_at - now > LONGEST_WAIT_SECONDS:
            return None
        failures.turn_at = turn_at
        return turn_at - now

    def failed(self, address: str | None) -> None:
        failures = self._by_address[address] = self._recent(address)
        failures.count += 1
        failures.last_at = time.monotonic()
        self._by_address.move_to_end(address)
        if len(self._by_address) > _ADDRESSES:
            self._by_address.popitem(last=False)

    def _recent(self, address: str | None) -> _Failures:
        failures = self._by_address.get(address)
        return failures if failures and time.monotonic() - failures.last_at < FORGET_SECONDS else _Failures()


THROTTLE = web.AppKey("throttle", Throttle)
