from tests.support.build import result
from tests.support.stack import eventually

PRELUDE = """
import asyncio, time
from aiokafka.consumer.group_coordinator import GroupCoordinator
from streams.processor.pipeline import Pipeline
from streams.processor.processor import Processor
from streams.runtime import consumer, watchdog
watchdog._GRACE_SECONDS, watchdog._JOIN_SECONDS = 2, 0
"""
STUCK = {
    "agent": "Pipeline.handle = lambda *_: asyncio.Event().wait()",
    "fetch": "consumer.fetch = lambda *_: asyncio.sleep(0.5, {})",
    "restore": "consumer.Consumer.open = lambda *_: asyncio.Event().wait()",
    "group": "GroupCoordinator._do_heartbeat = lambda _: asyncio.Event().wait()",
    "loop": "Processor.process = lambda *_: time.sleep(600)",
}


async def test_a_worker_that_gets_nowhere_on_a_backlog_fails_healthz_and_exits_while_an_idle_one_stays(stack):
    stack.variables["STALL_TIMEOUT"] = 5
    prefix, stuck = stack.variables["TOPIC_PREFIX"], {}
    await stack.ready(idle := stack.launch("worker", TOPIC_PREFIX=f"{prefix}-idle"))
    for where, patch in STUCK.items():
        stack.variables["TOPIC_PREFIX"] = f"{prefix}-{where}"
        await stack.publish(result(1, "Negada"))
        stuck[where] = stack.launch("worker", PRELUDE + patch)
    answering, unhealthy = stuck.keys() - {"loop"}, set()

    async def all_have_exited():
        unhealthy.update([where for where in answering if (await stack.get(stuck[where], "/healthz"))[0] == 503])
        return not any(worker.alive for worker in stuck.values())

    await eventually(all_have_exited)
    assert unhealthy == answering
    for worker in stuck.values():
        assert worker.process.returncode == 1
        assert "no progress on a backlog" in worker.log
    assert (await stack.get(idle, "/healthz"))[0] == 200
