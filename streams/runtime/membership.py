"""This worker's place in the group: what it owns, and whether it may act on that."""

import time
from collections.abc import Callable
from enum import Enum, auto


class Phase(Enum):
    JOINING = auto()
    RESTORING = auto()
    OPENING = auto()  # restored, and about to seek in the deliveries topic
    RUNNING = auto()


class Membership:
    """The consumer writes it; the agent and the views read it."""

    def __init__(self, url: str, session_timeout: float) -> None:
        self.url = url
        self.phase = Phase.JOINING
        self.partitions: frozenset[int] = frozenset()
        self.owners: dict[int, str] = {}  # of every partition, by URL
        self.rebalances = 0
        self.heartbeat_sent_at = float("-inf")  # of the last that the group's coordinator accepted
        self.rejoin: Callable[[], None] = lambda: None
        self._lease = session_timeout * 0.8

    @property
    def has_lease(self) -> bool:
        """While true, the coordinator cannot have given this worker up."""
        return time.monotonic() - self.heartbeat_sent_at < self._lease

    @property
    def is_serving(self) -> bool:
        """While true, the store has every row of `partitions` whose record has been published."""
        return self.phase is Phase.RUNNING and self.has_lease
