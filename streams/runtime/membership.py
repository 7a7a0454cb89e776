"""This worker's place in the group: what it holds, and whether it may act on that."""

import time
from collections.abc import Iterable

from streams.runtime.assignment import Assignment

_SLACK_SECONDS = 3


class Membership:
    """The consumer and recovery write it. The pipeline, the queries and the health checks read it."""

    def __init__(self, url: str, session_timeout: float) -> None:
        self.url = url
        self.assignment = Assignment()
        self.owners: dict[int, str] = {}  # of every partition, by URL
        self.running: frozenset[int] = frozenset()  # the active partitions that are restored and open
        self.is_rebalancing = True
        self.is_suspended = False
        self.is_stopping = False
        self.has_caught_up = False  # once, since the worker started
        self.heartbeat_sent_at = float("-inf")  # of the last that the group's coordinator accepted
        self._assigned_at = self._heartbeat_due_by = float("-inf")
        self._session_timeout = session_timeout

    def revoke(self) -> None:
        self.is_rebalancing = True
        if self.owners:  # if a member has died, the rebalance waits for its session to time out
            last_contact = max(self.heartbeat_sent_at, self._assigned_at)
            self._heartbeat_due_by = last_contact + self._session_timeout + _SLACK_SECONDS

    def assign(self, assignment: Assignment) -> None:
        self.assignment, self.is_rebalancing = assignment, False
        self.owners = {n: url for url, partitions in assignment.owners.items() for n in partitions}
        self._assigned_at = time.monotonic()
        self._heartbeat_due_by = self._assigned_at + _SLACK_SECONDS

    def suspend(self) -> None:
        """Has every running partition closed, restored and opened again. The group is not involved."""
        self.is_suspended = True

    @property
    def has_lease(self) -> bool:
        """While true, the coordinator cannot have given this worker's partitions to another."""
        return time.monotonic() - self.heartbeat_sent_at < self._session_timeout * 0.8

    @property
    def is_in_group(self) -> bool:
        """It has the lease, or is in a rebalance that should end soon. A rebalance has no heartbeats."""
        return not self.is_stopping and (self.has_lease or time.monotonic() < self._heartbeat_due_by)

    @property
    def is_ready(self) -> bool:
        return self.has_caught_up and self.is_in_group

    def serves(self, partitions: Iterable[int]) -> bool:
        """While true, the store has every row of these partitions whose record has been published."""
        is_paused = self.is_rebalancing or self.is_suspended or self.is_stopping
        return not is_paused and self.has_lease and self.running.issuperset(partitions)

    def why_unavailable(self) -> str:
        if self.is_stopping:
            return "a worker is stopping"
        if not self.is_in_group:
            return "a worker is waiting for Kafka"
        if self.is_rebalancing or self.serves(self.assignment.actives):
            return "partitions are moving between workers"
        return "a worker is restoring its table from the changelog"
