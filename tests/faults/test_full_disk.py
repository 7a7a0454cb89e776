"""An ingress whose disk is full."""

import psutil
import pytest

from fiscalstream import simulator
from tests.faults import faults
from tests.support import brokers
from tests.support.processes import free_port
from tests.support.stack import Stack, eventually

SEED = 1
pytestmark = pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="filling a disk needs Linux's prlimit")


async def test_a_spool_on_a_disk_that_stays_full_is_still_published_and_only_once(stack):
    """Removing from the spool takes room too."""
    webhooks = simulator.day(900, seed=SEED).webhooks  # several pages of the spool
    ingress = stack.ingress = stack.launch("ingress")
    await eventually(lambda: stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
    await brokers.configure(stack, stack.topics.deliveries, max_message_bytes=100)  # so that all are spooled
    await stack.play(webhooks)
    faults.fill_data_disk(ingress)
    assert await stack.post(webhooks[0]) == 503
    assert (await stack.get(ingress, "/readyz"))[0] == 503
    await brokers.configure(stack, stack.topics.deliveries)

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
    assert len(await published()) == len(webhooks)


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
