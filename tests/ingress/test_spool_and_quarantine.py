"""The spool and the quarantine."""

import asyncio
import signal
import time

from fiscalstream import simulator
from ingress.batcher import Batcher
from tests.kafka.tools import cli
from tests.support import brokers
from tests.support.processes import free_port
from tests.support.stack import SECRET, WEBHOOK_TOKEN, eventually

WEBHOOKS = list(dict.fromkeys(simulator.day(40).webhooks))


async def holds_exactly(stack, webhooks):
    async def has_them():
        return {record.value for record in await stack.read(stack.topics.deliveries)} == {w.body for w in webhooks}

    await stack.publish()
    await eventually(has_them)


async def test_with_no_kafka_it_is_ready_and_what_it_took_outlives_a_kill_and_an_hour(stack):
    ingress = stack.launch("ingress", KAFKA_BOOTSTRAP=f"127.0.0.1:{free_port()}")
    await stack.ready(ingress)
    await stack.play(WEBHOOKS, ingress)
    ingress.stop()
    ingress.env["FISCALSTREAM_KAFKA_BOOTSTRAP"] = stack.variables["KAFKA_BOOTSTRAP"]
    ingress.patch = "import time; now = time.time; time.time = lambda: now() + 3000"
    ingress.start()
    await holds_exactly(stack, WEBHOOKS)


async def test_a_topic_that_refuses_writes_costs_no_delivery_and_no_restart(stack):
    ingress = stack.launch("ingress")
    await eventually(lambda: stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
    await brokers.configure(stack, stack.topics.deliveries, max_message_bytes=100)
    await stack.play(WEBHOOKS, ingress)
    assert await stack.metric(ingress, "fiscalstream_ingress_spool_deliveries") > 0
    await brokers.configure(stack, stack.topics.deliveries)
    await holds_exactly(stack, WEBHOOKS)
    assert ingress.stop(signal.SIGTERM) == 0


async def test_a_full_spool_answers_503_and_fails_readiness_and_a_full_quarantine_does_not_touch_it(stack):
    limits = {"SPOOL_MIB": 0.06, "QUARANTINE_MIB": 0.05, "APPS__SHOP__TOKEN": WEBHOOK_TOKEN}
    ingress = stack.launch("ingress", KAFKA_BOOTSTRAP=f"127.0.0.1:{free_port()}", **limits)
    await stack.ready(ingress)
    quarantined = [await stack.post(w, ingress, headers=w.headers("wrong", token=WEBHOOK_TOKEN)) for w in WEBHOOKS]
    assert (quarantined[0], quarantined[-1], (await stack.get(ingress, "/readyz"))[0]) == (202, 503, 200)

    answers = [await stack.post(one, ingress) for one in WEBHOOKS]
    assert (answers[0], answers[-1], (await stack.get(ingress, "/readyz"))[0]) == (200, 503, 503)
    ingress.stop()
    ingress.env["FISCALSTREAM_KAFKA_BOOTSTRAP"] = stack.variables["KAFKA_BOOTSTRAP"]
    ingress.start()
    await holds_exactly(stack, [one for one, answer in zip(WEBHOOKS, answers, strict=True) if answer == 200])
    await stack.ready(ingress)


async def test_a_corrected_secret_releases_what_was_on_time_and_authentic_and_nothing_else(stack):
    ingress = stack.launch("ingress", APPS__SHOP__SECRET="typo", APPS__SHOP__TOKEN=WEBHOOK_TOKEN)
    await stack.ready(ingress)
    forged, late, *good = WEBHOOKS
    attempts = [(forged, "forged", 0), (late, SECRET, 400), *[(one, SECRET, 0) for one in good]]
    for one, secret, age in attempts:
        headers = one.headers(secret, token=WEBHOOK_TOKEN, now=time.time() - age)
        assert await stack.post(one, ingress, headers=headers) == 202
    await holds_exactly(stack, [])
    ingress.stop()
    ingress.env["FISCALSTREAM_APPS__SHOP__SECRET"] = SECRET
    ingress.start()
    await holds_exactly(stack, good)

    async def two_are_left():
        return await stack.metric(ingress, "fiscalstream_ingress_quarantine_deliveries") == 2

    await eventually(two_are_left)


async def test_a_signed_delivery_with_a_wrong_token_waits_for_an_operator_also_after_a_restart(stack):
    ingress = stack.launch("ingress", APPS__SHOP__SECRET="old", APPS__SHOP__TOKEN=WEBHOOK_TOKEN)
    await stack.ready(ingress)
    first, second = WEBHOOKS[:2]
    for age in range(3):
        assert await stack.post(first, ingress, headers=first.headers("old", now=time.time() - age)) == 202
    assert await stack.post(second, ingress) == 202
    ingress.stop()
    secrets = {"APPS__SHOP__SECRET": SECRET, "APPS__SHOP__PREVIOUS_SECRET": "old"}
    ingress.env |= {f"FISCALSTREAM_{name}": value for name, value in secrets.items()}
    ingress.start()
    await eventually(lambda: "Released deliveries" in ingress.log)
    await holds_exactly(stack, [second])
    (entry,) = (await cli(secrets, "quarantine", "list", "--json", "--data-dir", ingress.directory)).values
    assert (entry["on_time"], entry["verifies"], entry["wrong_token"]) == (True, True, True)
    assert (await cli(secrets, "quarantine", "release", "--data-dir", ingress.directory)).status == 0
    await holds_exactly(stack, [first, second])


async def test_requests_that_come_during_a_write_share_the_next_and_each_learns_its_own_fate():
    writes = []

    async def write(items):
        writes.append(items)
        await asyncio.sleep(0)
        return [True, True][: len(items)]

    batcher = Batcher(write)
    first = batcher.add("a")
    await asyncio.sleep(0)
    assert await asyncio.gather(first, *map(batcher.add, "bcd")) == [True, True, True, None]
    assert writes == [["a"], ["b", "c", "d"]]


async def test_the_gap_between_writes_holds_up_neither_a_lone_request_nor_a_full_batch(monkeypatch):
    monkeypatch.setattr("ingress.batcher._GAP_SECONDS", 3600)
    writes = []

    async def write(items):
        writes.append(len(items))
        return items

    batcher = Batcher(write)
    await batcher.add(0)
    waiting = batcher.add(1)
    await asyncio.sleep(0.01)
    assert not waiting.done()
    await asyncio.gather(waiting, *map(batcher.add, range(31)))
    assert writes == [1, 32]
    batcher._writing.cancel()
