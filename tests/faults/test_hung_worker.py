from tests.support.stack import eventually

NEVER_IN_TOUCH = """
import asyncio
from aiokafka.consumer.group_coordinator import GroupCoordinator
from streams import watchdog

GroupCoordinator._do_heartbeat = lambda _: asyncio.Event().wait()
watchdog._JOIN_SECONDS = 0
"""


async def test_a_worker_that_stays_out_of_its_group_while_kafka_answers_exits(stack):
    worker = stack.launch("worker", NEVER_IN_TOUCH, STALL_TIMEOUT=5)
    await eventually(lambda: not worker.alive)
    assert worker.process.returncode == 1
    assert "no progress" in worker.log
