import signal

from tests.support.build import result
from tests.support.stack import eventually

PATH = "/v1/documents/shop/nfe/7001/D1"


async def test_a_worker_with_no_partition_is_ready_answers_for_all_and_takes_over(stack):
    stack.variables["PARTITIONS"] = 1
    await stack.publish(result(1, "Negada"))
    owner = stack.launch("worker")
    await stack.settle()
    spare = stack.launch("worker")
    await stack.ready(spare, owner)

    async def owned():
        counts = [await stack.metric(worker, "fiscalstream_worker_partitions") for worker in (owner, spare)]
        return counts == [1, 0]

    await eventually(owned)
    assert (await stack.view(PATH, spare))[1]["status"] == "rejected"
    assert owner.stop(signal.SIGTERM) == 0
    await stack.publish(result(2, "Autorizada"))
    await stack.settle()
    assert (await stack.view(PATH, spare))[1]["status"] == "authorized"
