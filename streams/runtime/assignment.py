"""Which worker holds which partition. Pure: the group's leader runs it on what the members report.

It follows Kafka Streams' KIP-441. First comes a balanced plan. Where the plan gives a partition to a
worker whose copy is behind, the partition stays with one that has caught up, and the planned owner warms up
as a standby. Nobody probes: a worker asks for a rebalance as soon as it has warmed up.
"""

from collections import defaultdict
from collections.abc import Mapping

from pydantic import BaseModel

_ByMember = dict[str, set[int]]  # partitions by member id
_CATCH_UP_ROWS = 16_000


class Assignment(BaseModel, frozen=True):
    """One worker's, for one generation of the group."""

    actives: frozenset[int] = frozenset()
    standbys: frozenset[int] = frozenset()
    # Its part of the plan. It reports these back, so that the next plan starts from this one.
    planned_actives: frozenset[int] = frozenset()
    planned_standbys: frozenset[int] = frozenset()
    # The planned copies that are behind. Once they have caught up, it asks for a rebalance.
    warming: frozenset[int] = frozenset()
    # These two are of the whole group.
    owners: dict[str, frozenset[int]] = {}  # active partitions by URL
    is_settled: bool = False  # nobody is warming up


class Report(BaseModel, frozen=True):
    """What a worker says of itself when it joins."""

    url: str
    offsets: dict[int, int] = {}  # how far into each changelog partition its store has come
    ends: dict[int, int] = {}  # of the changelog's partitions, as it last saw them
    planned_actives: frozenset[int] = frozenset()
    planned_standbys: frozenset[int] = frozenset()


def acceptable_lag(partitions: int) -> int:
    """The rows that a copy may lack and still count as caught up. A worker restores its share in about a second."""
    return max(100, _CATCH_UP_ROWS // partitions)


def assign(reports: Mapping[str, Report], partitions: int, standby_replicas: int) -> dict[str, Assignment]:
    """Takes and returns mappings by member id."""
    copies = _Copies(reports, partitions)
    planned_actives = _plan_actives(copies)
    planned_standbys = _plan_standbys(copies, planned_actives, standby_replicas)
    planned = {member: planned_actives[member] | planned_standbys[member] for member in copies.members}
    warming = {member: {n for n in assigned if copies.is_behind(member, n)} for member, assigned in planned.items()}
    if len(reports) == 1:
        warming = {member: set() for member in reports}  # a rebalance would change nothing

    actives = _actives_for_now(copies, planned_actives)
    # A good copy is given up only once those that take its place have caught up.
    unsettled = set().union(*warming.values())
    kept = {
        member: {n for n in unsettled if n in reports[member].offsets and copies.may_own(member, n)}
        for member in reports
    }
    owners: defaultdict[str, frozenset[int]] = defaultdict(frozenset)
    for member, report in reports.items():
        owners[report.url] |= actives[member]
    return {
        member: Assignment(
            actives=frozenset(actives[member]),
            standbys=frozenset((planned[member] | kept[member]) - actives[member]),
            planned_actives=frozenset(planned_actives[member]),
            planned_standbys=frozenset(planned_standbys[member]),
            warming=frozenset(warming[member]),
            owners=owners,
            is_settled=not unsettled,
        )
        for member in reports
    }


class _Copies:
    """How far behind each member's copy of each partition is. No copy is the same as an empty one."""

    def __init__(self, reports: Mapping[str, Report], partitions: int) -> None:
        self.reports, self.members, self.partitions = reports, sorted(reports), range(partitions)
        self._acceptable = acceptable_lag(partitions)
        self._best = [max(one.offsets.get(n, 0) for one in reports.values()) for n in self.partitions]
        self._ends = [max(self._best[n], *(one.ends.get(n, 0) for one in reports.values())) for n in self.partitions]

    def lag(self, member: str, n: int) -> int:
        return self._ends[n] - self.reports[member].offsets.get(n, 0)

    def is_behind(self, member: str, n: int) -> bool:
        return self.lag(member, n) > self._acceptable

    def may_own(self, member: str, n: int) -> bool:
        """A copy must have caught up. If every copy is behind, it must be not much further behind than the best."""
        least = self._ends[n] - self._best[n]
        return self.lag(member, n) <= (2 * least if least > self._acceptable else self._acceptable)

    def coldness(self, member: str, n: int) -> int:
        """0 for a copy that has caught up, 1 for one that is behind, and 2 for no copy."""
        return self.is_behind(member, n) * (1 if self.reports[member].offsets.get(n) else 2)


def _plan_actives(copies: _Copies) -> _ByMember:
    assigned: _ByMember = {member: set() for member in copies.members}
    unplanned = []
    for n in copies.partitions:
        planned = (m for m in copies.members if n in copies.reports[m].planned_actives and copies.may_own(m, n))
        if member := next(planned, None):
            assigned[member].add(n)
        else:
            unplanned.append(n)
    for n in unplanned:
        *_, member = min((len(assigned[m]), copies.lag(m, n), m) for m in copies.members if copies.may_own(m, n))
        assigned[member].add(n)
    _balance(copies, assigned, {member: set() for member in assigned})
    return assigned


def _plan_standbys(copies: _Copies, actives: _ByMember, replicas: int) -> _ByMember:
    assigned: _ByMember = {member: set() for member in copies.members}
    for n in copies.partitions:
        ranked = sorted(
            (copies.coldness(m, n), n not in copies.reports[m].planned_standbys, len(assigned[m]) + len(actives[m]), m)
            for m in copies.members
            if n not in actives[m]
        )
        for *_, member in ranked[:replicas]:
            assigned[member].add(n)
    _balance(copies, assigned, actives)
    return assigned


def _balance(copies: _Copies, assigned: _ByMember, fixed: _ByMember) -> None:
    """Moves partitions within `assigned`, cheapest first, to even out the members' counts of `assigned` and `fixed`."""
    while True:
        load = {member: len(assigned[member]) + len(fixed[member]) for member in assigned}
        for taker in sorted(load, key=load.__getitem__):
            moves = [
                (copies.coldness(taker, n), -copies.coldness(giver, n), -load[giver], copies.lag(taker, n), n, giver)
                for giver in assigned
                if load[giver] > load[taker] + 1
                for n in assigned[giver] - assigned[taker] - fixed[taker]
            ]
            if moves:
                *_, n, giver = min(moves)
                assigned[giver].remove(n)
                assigned[taker].add(n)
                break
        else:
            return


def _actives_for_now(copies: _Copies, planned: _ByMember) -> _ByMember:
    """As planned, except that the best copy stands in for one that is behind."""
    actives = {member: {n for n in assigned if copies.may_own(member, n)} for member, assigned in planned.items()}
    for n in sorted(set(copies.partitions).difference(*actives.values())):
        actives[min((copies.lag(m, n), len(actives[m]), m) for m in copies.members)[-1]].add(n)
    return actives
