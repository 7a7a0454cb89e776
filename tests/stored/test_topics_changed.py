"""A topic that is no longer what the worker knew stops it, and the documented fix works."""

import shutil
import signal

import pytest
from aiokafka import TopicPartition
from aiokafka.errors import CommitFailedError

from fiscalstream.client.replay import body_of
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import reading
from fiscalstream.models import DeadLetter
from fiscalstream_cli.operating.inspection import inspect_topics
from streams.store import row
from tests.kafka.tools import Administrator, cli
from tests.support import brokers
from tests.support.build import delivery, result
from tests.support.stack import eventually

DELIVERIES = [result(1, "Autorizada", "dce", f"D{n}") for n in range(5)]
OTHERS = [result(1, "Negada", "cte", f"T{n}") for n in range(9)]
FREQUENT_CHECKS = "from streams.runtime import topic_monitor as m; assert m._EVERY_SECONDS; m._EVERY_SECONDS = 0.5"


@pytest.fixture
async def stopped(stack):
    stack.variables["PARTITIONS"] = 1
    await stack.publish(*DELIVERIES)
    worker = stack.launch("worker")
    await stack.ready(worker)
    await stack.settle()
    assert worker.stop(signal.SIGTERM) == 0
    return worker


async def exit_message(worker):
    worker.start()
    await eventually(lambda: not worker.alive)
    assert worker.process.returncode == 1
    return worker.log.splitlines()[-1]


async def reset_offsets(stack):
    """What `kafka-consumer-groups.sh --reset-offsets --to-earliest` commits."""

    async def is_reset():  # Kafka refuses while it still counts a worker that exited as a member
        async with reading(stack.settings, group_id=stack.variables["TOPIC_PREFIX"]) as consumer:
            consumer.assign([partition := TopicPartition(stack.topics.deliveries, 0)])
            try:
                await consumer.commit(await consumer.beginning_offsets([partition]))
            except CommitFailedError:
                return False
        return True

    await eventually(is_reset)


async def has_faults(stack, worker, count):
    async def says_so():
        assert worker.alive, worker.log
        return await stack.metric(worker, "fiscalstream_worker_topic_faults") == count

    await eventually(says_so)


async def test_a_recreated_deliveries_topic_stops_the_worker_empty_or_refilled_until_that_is_accepted(stack, stopped):
    await brokers.recreate(stack, stack.topics.deliveries)
    assert f"{stack.topics.deliveries} ends at offset 0 but had reached 5" in await exit_message(stopped)
    await stack.publish(*OTHERS, result(2, "Cancelada", "dce", "D0"), delivery(b"unreadable"))
    assert "now names another event" in (words := await exit_message(stopped))
    assert "accept-loss --deliveries-recreated" in words
    assert len(await stack.documents()) == 5

    for said in ("Accepted", "no loss to accept"):
        assert said in (await cli(stack.variables, "accept-loss", "--deliveries-recreated", "--yes")).out
    stopped.start()
    await stack.settle()
    documents = await stack.documents()
    assert (len(documents), documents["shop/dce/7001/D0"]["status"]) == (14, "canceled")

    (letter,) = map(DeadLetter.model_validate, await stack.listing("/v1/dead-letters", stopped))
    assert await body_of(stack.settings, letter) == b"unreadable"
    await brokers.expire(stack, stack.topics.deliveries)
    with pytest.raises(NeedsOperatorError, match="is gone from"):
        await body_of(stack.settings, letter)


async def test_a_topic_recreated_and_refilled_while_the_worker_is_paused_is_not_read_from_the_middle(stack):
    stack.variables |= {"PARTITIONS": 1, "SESSION_TIMEOUT": 45}  # so that no rebalance gives it away
    await stack.publish(*DELIVERIES)
    worker = stack.launch("worker")
    await stack.settle()
    worker.send(signal.SIGSTOP)
    await brokers.recreate(stack, stack.topics.deliveries)
    await stack.publish(*OTHERS)
    worker.send(signal.SIGCONT)
    await eventually(lambda: not worker.alive)
    assert "so it was recreated" in worker.log.splitlines()[-1]
    assert len(await stack.documents()) == 5


async def test_deliveries_that_expire_after_they_took_effect_cost_nothing(stack, stopped):
    worker, topic = stopped, stack.topics.deliveries
    await brokers.expire(stack, topic)
    worker.start()
    await stack.publish(*OTHERS[:4])
    await stack.settle()
    await brokers.expire(stack, topic)  # this time under the running worker
    await stack.publish(*OTHERS[4:])
    await stack.settle()
    assert len(before := await stack.documents()) == 14
    assert worker.stop(signal.SIGTERM) == 0

    # With an empty disk and no commit of its own, it publishes them all again from their rows.
    shutil.rmtree(worker.directory)
    await brokers.recreate(stack, stack.topics.status)
    await reset_offsets(stack)
    worker.start()
    await stack.settle()
    assert await stack.documents() == before
    assert "committed offset has expired or was reset" in worker.log


async def test_faults_that_arise_under_a_running_worker_are_reported_until_fixed_or_accepted(stack, stopped):
    worker, topics = stopped, stack.topics
    worker.patch = FREQUENT_CHECKS
    worker.start()
    await stack.ready(worker)
    await brokers.configure(stack, topics.notices, retention_ms=10**12)
    await brokers.expire(stack, topics.status, 3)
    await has_faults(stack, worker, 2)
    faults = (await inspect_topics(stack.settings)).faults
    assert [fault.partition(",")[0] for fault in faults] == [
        f"{topics.notices} has retention.ms={10**12}",
        f"partition 0 of {topics.status} lacks offsets 0 to 2",
    ]
    assert all(fault in worker.log for fault in faults)

    await brokers.configure(stack, topics.notices)
    assert (await cli(stack.variables, "accept-loss", stdin="n\n")).status == 1
    assert (await inspect_topics(stack.settings)).faults == faults[1:]
    assert (await cli(stack.variables, "accept-loss", stdin="y\n")).status == 0
    await has_faults(stack, worker, 0)
    assert (await inspect_topics(stack.settings)).faults == []

    await brokers.expire(stack, topics.status, 4)
    await brokers.expire(stack, topics.rows, 1)
    await Administrator(stack).delete(topics.dead_letters)
    await has_faults(stack, worker, 3)
    assert f"{topics.dead_letters} is gone" in worker.log
    assert "no worker can do without those" in (await cli(stack.variables, "accept-loss", "--yes")).err


@pytest.mark.parametrize("name", ["status", "rows"])
async def test_a_recreated_topic_of_ours_stops_the_worker_until_it_is_rebuilt(stack, stopped, name):
    before, topic = await stack.documents(), getattr(stack.topics, name)
    await brokers.recreate(stack, topic)
    shutil.rmtree(stopped.directory)
    assert f"{topic} ends at offset 0 but had reached 5" in await exit_message(stopped)

    await reset_offsets(stack)
    stopped.start()
    await stack.settle()
    assert await stack.documents() == before
    assert len(await stack.listing("/v1/documents", stopped)) == 5


async def test_deleted_deliveries_that_were_never_processed_stop_the_worker_until_that_is_accepted(stack, stopped):
    await stack.publish(*[result(2, "Cancelada", "dce", f"D{n}") for n in range(3)])
    await brokers.expire(stack, stack.topics.deliveries, 7)
    assert f"partition 0 of {stack.topics.deliveries} lacks offsets 5 to 6" in await exit_message(stopped)
    for wrong in ("0:5", "0:6-5", "0:5-8", "1:0-0"):
        assert (await cli(stack.variables, "accept-loss", "--yes", "--offsets", wrong)).status == 1
    assert (await cli(stack.variables, "accept-loss", "--yes")).status == 0
    stopped.start()
    await stack.settle()
    assert [name[-2:] for name, found in (await stack.documents()).items() if found["status"] == "canceled"] == ["D2"]


async def test_a_row_of_a_later_format_stops_the_worker(stack, stopped):
    await brokers.write(stack, (stack.topics.rows, 0, b"key", bytes([row.FORMAT + 1]) + b" whatever comes next", []))
    assert f"a format later than {row.FORMAT}: upgrade" in await exit_message(stopped)


async def test_a_damaged_store_is_set_aside_and_restored(stack, stopped):
    file = stopped.directory / "store" / "partition-0.sqlite3"
    file.write_bytes(file.read_bytes()[:8192].ljust(file.stat().st_size, b"\xa5"))
    stopped.start()
    await stack.ready(stopped)
    assert len(await stack.listing("/v1/documents", stopped)) == 5
    assert "is damaged" in stopped.log
    assert (stopped.directory / "store.set-aside" / file.name).exists()
