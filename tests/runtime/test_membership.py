import time

from streams.runtime.assignment import Assignment
from streams.runtime.membership import Membership


def test_a_rebalance_keeps_a_worker_ready_only_as_long_as_one_can_take_after_its_last_heartbeat(monkeypatch):
    def at(seconds):
        monkeypatch.setattr(time, "monotonic", lambda: seconds)

    membership = Membership("http://a", session_timeout=10)
    at(100)
    membership.assign(Assignment(actives={0}, owners={"http://a": {0}}))
    membership.has_caught_up, membership.heartbeat_sent_at = True, 200
    at(207)  # cut off, it still begins a rebalance of its own
    membership.revoke()
    at(212)
    assert membership.is_ready
    at(214)
    assert not membership.is_ready
