"""The short storm, and proof that its judge catches a broken build. `soak.py` is the long one."""

import psutil
import pytest

from fiscalstream import simulator
from tests.faults import builds, faults
from tests.faults.brokers import brokers
from tests.faults.storm import weather
from tests.support.processes import free_port
from tests.support.stack import Stack, eventually

SEED = 1
pytestmark = [
    pytest.mark.timeout(1200),
    pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="filling a disk needs Linux's prlimit"),
]


@pytest.fixture(scope="module")
async def broker(tmp_path_factory):
    async with brokers(tmp_path_factory.mktemp("harmed"), 1) as cluster:
        yield cluster


async def test_a_storm_loses_nothing_and_gets_nothing_wrong(broker, tmp_path):
    verdict = await weather(tmp_path, broker, faults.SHORT, SEED)
    assert not verdict.problems, f"{verdict}\nThe logs are in {tmp_path}"


async def test_the_judge_fails_a_build_that_commits_early(broker, tmp_path):
    verdict = await weather(tmp_path, broker, [faults.refuse_status_records], SEED, worker_build=builds.COMMITS_EARLY)
    # The table has a version that the topic never got. If a later one followed, the topic has a hole instead.
    assert verdict.problems.keys() & {"views", "out of order"}, str(verdict)
    assert "lost" not in verdict.problems


async def test_the_judge_fails_a_build_that_answers_before_storing(broker, tmp_path):
    build = builds.ANSWERS_BEFORE_STORING
    verdict = await weather(tmp_path, broker, [faults.fill_the_spools_disk], SEED, ingress_build=build)
    assert verdict.problems.keys() >= {"lost", "wrong"}, str(verdict)


async def test_the_judge_fails_a_build_that_answers_while_cut_off(broker, tmp_path):
    build = builds.ANSWERS_WHEN_CUT_OFF
    verdict = await weather(tmp_path, broker, [faults.cut_a_worker_off], SEED, worker_build=build)
    assert "stale answers" in verdict.problems, str(verdict)


async def test_a_spool_on_a_disk_that_stays_full_is_still_published_and_only_once(broker, tmp_path):
    """Removing from the spool takes room too."""
    webhooks = simulator.day(900, seed=SEED).webhooks  # several pages of the spool
    async with Stack(tmp_path, broker.bootstrap) as stack:
        ingress = stack.ingress = stack.launch("ingress", KAFKA_BOOTSTRAP=broker.linked_bootstrap)
        await eventually(lambda: stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
        with broker.link.cut():
            await stack.play(webhooks)
            faults.fill_data_disk(ingress)
            assert await stack.post(webhooks[0]) == 503
            assert (await stack.get(ingress, "/readyz"))[0] == 503

        async def published():
            records = await stack.read(stack.topics.deliveries)
            attempts = [dict(record.headers)["fiscalstream-delivery-id"] for record in records]
            assert len(set(attempts)) == len(webhooks)
            return attempts

        await eventually(published)
        faults.limit_files(ingress, None)
        await stack.ready(ingress)

        async def is_drained():
            return await stack.metric(ingress, "fiscalstream_ingress_spool_deliveries") == 0

        await eventually(is_drained)
        assert len(await published()) <= len(webhooks) + 16  # the sends in flight at the cut arrive as well


async def test_an_ingress_that_cannot_even_log_answers_503_and_recovers(tmp_path):
    _, webhook = simulator.sample("nfce.authorized")
    async with Stack(tmp_path, f"127.0.0.1:{free_port()}") as stack:
        await stack.ready(ingress := stack.launch("ingress"))
        faults.limit_files(ingress, 0)
        assert await stack.post(webhook, ingress) == 503
        assert (await stack.get(ingress, "/readyz"))[0] == 503
        faults.limit_files(ingress, None)
        await stack.ready(ingress)
        assert await stack.post(webhook, ingress) == 200
