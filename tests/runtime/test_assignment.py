"""The assignment's rules, on a model of a group in which workers come, go and lose their disks."""

import random
from collections import Counter

import pytest

from streams.runtime.assignment import Assignment, Report, acceptable_lag, assign
from tests.support.seeds import seeds

END = 1_000_000


class Group:
    def __init__(self, workers, partitions=12, replicas=1):
        self.partitions, self.replicas, self.end = range(partitions), replicas, 0
        self.disks, self.given = {}, {}  # a disk is the offset that each partition's store has reached
        for name in workers:
            self.disks[name], self.given[name] = {}, Assignment()
        self.rebalance()
        self.write(END)

    def rebalance(self):
        reports = {
            name: Report(
                url=name,
                offsets=self.disks[name],
                ends=dict.fromkeys(self.partitions, self.end) if had.owners else {},
                planned_actives=had.planned_actives,
                planned_standbys=had.planned_standbys,
            )
            for name, had in self.given.items()
        }
        warm_before = self.warm_copies()
        self.given = assign(reports, len(self.partitions), self.replicas)
        for name, its in self.given.items():
            assert not its.actives & its.standbys
            self.disks[name] = {n: self.disks[name].get(n, 0) for n in its.actives | its.standbys}
        assert sorted(n for its in self.given.values() for n in its.actives) == list(self.partitions)
        for name, its in self.given.items():
            assert all(self.is_warm(name, n) for n in its.actives if warm_before[n]), "a cold copy was made active"
        assert all(self.warm_copies()[n] >= min(had, self.replicas + 1) for n, had in warm_before.items())

    def is_warm(self, name, n):
        return self.end - self.disks[name].get(n, 0) <= acceptable_lag(len(self.partitions))

    def warm_copies(self):
        return Counter(n for name in self.given for n in self.disks[name] if self.is_warm(name, n))

    def write(self, rows):
        """The copies that have caught up follow."""
        following = [(name, n) for name in self.given for n in self.disks[name] if self.is_warm(name, n)]
        self.end += rows
        for name, n in following:
            self.disks[name][n] = self.end

    def join(self, name):
        self.disks.setdefault(name, {})
        self.given[name] = Assignment()
        self.rebalance()

    def leave(self, name):
        del self.given[name]
        self.rebalance()

    def settle(self, rng=None):
        """Workers warm up, one at a time. Returns how many rows they restored."""
        restored = 0
        for _ in range(4 * len(self.given)):
            warming = [name for name, its in self.given.items() if its.warming]
            for name in [(rng or random.Random(0)).choice(warming)] if warming else self.given:
                restored += sum(self.end - offset for offset in self.disks[name].values())
                self.disks[name] = dict.fromkeys(self.disks[name], self.end)
            assert {its.is_settled for its in self.given.values()} == {not warming}
            if not warming:
                return restored
            self.rebalance()
        pytest.fail("the group does not settle")

    def check_balance(self):
        actives = [len(its.actives) for its in self.given.values()]
        assert max(actives) - min(actives) <= 1
        held = [len(self.disks[name]) for name in self.given]
        assert max(held) - min(held) <= 2
        assert set(self.warm_copies().values()) == {min(self.replicas + 1, len(self.given))}


@pytest.mark.parametrize("seed", seeds(60))
def test_whatever_happens_warm_copies_are_preferred_and_kept_and_the_group_reaches_balance(seed):
    rng = random.Random(seed)
    group = Group("abc"[: rng.randint(1, 3)], rng.choice([1, 4, 8, 12, 31]), rng.choice([0, 1, 1, 2]))
    for _ in range(12):
        name = rng.choice("abcdef")
        if name not in group.given:
            group.join(name)
        elif len(group.given) > 1:
            group.leave(name)
            if rng.random() < 0.4:
                del group.disks[name]
        group.write(rng.choice([0, 50, 50_000]))
        if rng.random() < 0.6:
            group.settle(rng)
            before = group.given
            group.rebalance()
            group.settle(rng)
            group.check_balance()
            assert not all(its.owners for its in before.values()) or group.given == before, "a needless move"


@pytest.mark.parametrize("workers", ["ab", "abc", "abcde"])
def test_a_rolling_restart_restores_nothing_from_the_start(workers):
    group = Group(workers)
    for name in workers:
        group.leave(name)
        group.write(10)
        group.join(name)
        assert group.settle() < 1000
        group.check_balance()


def test_a_new_worker_warms_up_only_its_share_and_owns_nothing_meanwhile():
    group = Group("abc")
    group.join("d")
    assert (group.given["d"].actives, len(group.given["d"].standbys)) == (frozenset(), 6)
    assert group.settle() == 6 * END
    assert len(group.given["d"].actives) == 3


def test_after_all_were_stopped_the_workers_get_what_they_have_on_disk():
    group = Group("abc")
    group.given = {}
    for name in "cab":
        group.join(name)
    assert group.settle() == 0
    group.check_balance()


def test_where_every_copy_is_lost_the_workers_share_the_restoring():
    group = Group("a")
    group.disks["a"] = dict.fromkeys(group.partitions, 20_000)
    group.join("b")
    assert [len(its.actives) for its in group.given.values()] == [6, 6]


def test_where_the_owner_is_lost_a_standby_that_is_far_behind_is_better_than_none():
    group = Group("abc", partitions=1)
    (owner,), (standby,) = (
        [m for m, its in group.given.items() if getattr(its, role)] for role in ("actives", "standbys")
    )
    group.disks[standby][0] = END * 3 // 4
    group.leave(owner)
    assert group.given[standby].actives == {0}
