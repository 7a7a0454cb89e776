"""A topic that is no longer what the worker knew stops it, and the documented cure works."""

import shutil
import signal

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.errors import CommitFailedError

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering
from tests.support import brokers
from tests.support.build import result
from tests.support.stack import eventually

DELIVERIES = [result(1, "Autorizada", "dce", f"D{n}") for n in range(5)]


@pytest.fixture
async def stopped(stack):
    stack.variables["PARTITIONS"] = 1
    await brokers.publish(stack, *DELIVERIES)
    worker = stack.launch("worker")
    await stack.ready(worker)
    await stack.settle()
    assert worker.stop(signal.SIGTERM) == 0
    return worker


async def last_words(worker):
    worker.start()
    await eventually(lambda: not worker.alive)
    assert worker.process.returncode == 1
    return worker.log.splitlines()[-1]


async def reset_offsets(stack):
    """What `kafka-consumer-groups.sh --reset-offsets --to-earliest` commits."""
    async with reading(stack.settings, group_id=stack.variables["TOPIC_PREFIX"]) as consumer:
        consumer.assign([place := TopicPartition(stack.topics.deliveries, 0)])
        await consumer.commit({place: 0})


async def test_a_recreated_deliveries_topic_stops_the_worker_empty_or_refilled(stack, stopped):
    await brokers.recreate(stack, stack.topics.deliveries)
    assert f"{stack.topics.deliveries} ends at offset 0 but had reached 5" in await last_words(stopped)
    await brokers.publish(stack, *[result(1, "Negada", "cte", f"T{n}") for n in range(9)])
    assert "now names another event" in await last_words(stopped)
    assert len(await stack.documents()) == 5


@pytest.mark.parametrize("name", ["status", "rows"])
async def test_a_recreated_topic_of_ours_stops_the_worker_until_it_is_rebuilt(stack, stopped, name):
    before, topic = await stack.documents(), getattr(stack.topics, name)
    await brokers.recreate(stack, topic)
    shutil.rmtree(stopped.directory)
    assert f"{topic} ends at offset 0 but had reached 5" in await last_words(stopped)

    async def is_reset():  # Kafka refuses while it still counts the worker that exited as a member
        try:
            await reset_offsets(stack)
        except CommitFailedError:
            return False
        return True

    await eventually(is_reset)
    stopped.start()
    await stack.settle()
    assert await stack.documents() == before
    assert len(await stack.listing("/v1/documents", stopped)) == 5


async def test_deleted_deliveries_that_were_never_processed_stop_the_worker(stack, stopped):
    await brokers.publish(stack, *[result(2, "Cancelada", "dce", f"D{n}") for n in range(3)])
    async with administering(stack.settings) as admin:
        await admin.delete_records({TopicPartition(stack.topics.deliveries, 0): RecordsToDelete(7)})
    assert "gave offset 7 where" in await last_words(stopped)


async def test_a_row_of_a_later_format_stops_the_worker(stack, stopped):
    await brokers.write(stack, (stack.topics.rows, 0, b"key", b"\x02 whatever comes next", []))
    assert "not of format 1: upgrade" in await last_words(stopped)


async def test_a_damaged_store_is_set_aside_and_restored(stack, stopped):
    file = stopped.directory / "store" / "table.sqlite3"
    file.write_bytes(file.read_bytes()[:8192].ljust(file.stat().st_size, b"\xa5"))
    stopped.start()
    await stack.ready(stopped)
    assert len(await stack.listing("/v1/documents", stopped)) == 5
    assert "is damaged" in stopped.log
    assert (stopped.directory / "store.set-aside" / file.name).exists()
