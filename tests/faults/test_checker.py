"""Each of the checker's findings, on evidence that is flawless but for one thing."""

from dataclasses import replace

import orjson
import pytest

from fiscalstream.simulator import Outcome
from tests.faults.checker import Evidence, Verdict
from tests.faults.observer import Observation


def document(version, status="authorized"):
    return {"version": version, "status": status, "clearance": "hold", "flags": []}


def record(*arguments):
    return "a", orjson.dumps({"data": {"document": document(*arguments)}})


BODIES = [b"%d" % n for n in range(1000)]
LAST = document(2, "canceled")
GOOD = Evidence(
    acknowledged=BODIES + BODIES[:50],
    unacknowledged=0,
    slowest=2.14,
    outcomes={"a": Outcome("canceled", "hold")},
    notice_keys={"n"},
    deliveries=[("a", body) for body in BODIES + BODIES[:50]],
    status=[record(1), record(2, "canceled"), *[record(1)] * 20],
    notices=[("n", b"1"), ("n", b"1")],
    dead_letters=[],
    observations=[Observation("a", 1, 200, LAST)] * 200 + [Observation("a", 2, 503, None)] * 20,
    views={"somebody": {"a": LAST}},
    faults=["one"] * 10,
    exits=[("Kafka did not confirm a write", True)],
)


def seen(*observation):
    return {"observations": [*GOOD.observations, Observation("a", *observation)]}


def test_a_good_run_has_no_problem_and_ends_in_its_figures():
    verdict = Verdict(GOOD)
    assert verdict.problems == {}
    assert str(verdict).splitlines()[-1] == (
        "1050 deliveries, 10 faults, 0 lost, 0 wrong, 20 repeats, 1 worker exits, slowest answer 2.1 s"
    )


@pytest.mark.parametrize(
    ("kind", "flaw"),
    [
        ("lost", {"acknowledged": [*BODIES, b"another"]}),
        ("wrong", {"outcomes": {"a": Outcome("authorized", "hold")}}),
        ("wrong", {"outcomes": GOOD.outcomes | {"b": Outcome("canceled", "hold")}}),
        ("wrong", {"outcomes": {}}),
        ("out of order", {"status": [record(2, "canceled"), *GOOD.status]}),
        ("rewritten", {"status": [*GOOD.status, record(1, "rejected")]}),
        ("rewritten", {"notices": [("n", b"1"), ("n", b"2")]}),
        ("notices", {"notices": []}),
        ("dead letters", {"dead_letters": [("a", b"1")]}),
        ("views", {"views": {"somebody": {"a": document(1)}}}),
        ("views", {"views": {"somebody": {}}}),
        ("stale answers", seen(2, 200, document(1))),
        ("stale answers", seen(1, 404, None)),
        ("stale answers", seen(1, 200, None)),  # missing from a list
        ("stale answers", seen(1, 200, document(3))),  # never published
        ("unacknowledged", {"unacknowledged": 1}),
        ("slow", {"slowest": 10.0}),
        ("exits", {"exits": [("in a rebalance", False)]}),
        ("surprises", {"surprises": ["never ready again"]}),
        ("too calm", {"faults": ["one"]}),
        ("too calm", {"status": GOOD.status[:2]}),
        ("too calm", {"deliveries": GOOD.deliveries[:1000]}),
        ("too calm", {"observations": GOOD.observations[:200]}),
    ],
)
def test_one_flaw_fails_the_run(kind, flaw):
    assert Verdict(replace(GOOD, **flaw)).problems.keys() == {kind}
