from tests.support import brokers
from tests.support.build import result
from tests.support.stack import eventually

STUCK = {
    "agent": "from streams.processor.pipeline import Pipeline; Pipeline.handle = lambda *_: asyncio.Event().wait()",
    "fetch": "from streams.runtime import consumer; consumer.fetch = lambda *_: asyncio.sleep(0.5, {})",
}


async def test_a_worker_that_gets_nowhere_on_a_backlog_fails_healthz_and_exits_while_an_idle_one_stays(stack):
    stack.variables["STALL_TIMEOUT"] = 5
    idle = stack.launch("worker", TOPIC_PREFIX=stack.variables["TOPIC_PREFIX"] + "-idle")
    await stack.ready(idle)
    prefix, stuck = stack.variables["TOPIC_PREFIX"], []
    for where, patch in STUCK.items():
        stack.variables["TOPIC_PREFIX"] = f"{prefix}-{where}"
        await brokers.publish(stack, result(1, "Negada"))
        stuck.append(stack.launch("worker", f"import asyncio; {patch}"))
    blocking = (
        "import time; from streams.processor.processor import Processor; Processor.process = lambda *_: time.sleep(600)"
    )
    stack.variables["TOPIC_PREFIX"] = f"{prefix}-loop"
    await brokers.publish(stack, result(1, "Negada"))
    blocked = stack.launch("worker", blocking)

    unhealthy = set()

    async def all_have_exited():
        unhealthy.update([worker for worker in stuck if (await stack.get(worker, "/healthz"))[0] == 503])
        return not any(worker.alive for worker in [*stuck, blocked])

    await eventually(all_have_exited)
    assert unhealthy == set(stuck)
    for worker in [*stuck, blocked]:
        assert worker.process.returncode == 1
        assert "no progress on a backlog" in worker.log
    assert (await stack.get(idle, "/healthz"))[0] == 200
