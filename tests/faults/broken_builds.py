"""Proof that a chaos run catches a broken build. `make soak` runs these before the soak itself."""

import pytest

from tests.faults import builds, faults
from tests.faults.brokers import brokers
from tests.faults.chaos import run_chaos

SEED = 1


@pytest.fixture(scope="module")
async def broker(java, tmp_path_factory):
    async with brokers(tmp_path_factory.mktemp("harmed"), 1) as cluster:
        yield cluster


async def test_the_checker_fails_a_build_that_commits_early(broker, tmp_path):
    verdict = await run_chaos(tmp_path, broker, [faults.refuse_status_records], SEED, worker_build=builds.COMMITS_EARLY)
    # The table has a version that the topic never got. If a later one followed, the topic has a hole instead.
    assert verdict.problems.keys() & {"views", "out of order"}, str(verdict)
    assert "lost" not in verdict.problems


async def test_the_checker_fails_a_build_that_answers_before_storing(broker, tmp_path):
    build = builds.ANSWERS_BEFORE_STORING
    verdict = await run_chaos(tmp_path, broker, [faults.fill_the_spools_disk], SEED, ingress_build=build)
    assert verdict.problems.keys() >= {"lost", "wrong"}, str(verdict)


async def test_the_checker_fails_a_build_that_answers_while_cut_off(broker, tmp_path):
    build = builds.ANSWERS_WHEN_CUT_OFF
    verdict = await run_chaos(tmp_path, broker, [faults.cut_a_worker_off], SEED, worker_build=build)
    assert "stale answers" in verdict.problems, str(verdict)
