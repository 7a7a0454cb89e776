"""What goes wrong in a storm. Each fault waits until it has had its effect, and then lets go."""

import asyncio
import resource
import signal
from contextlib import AsyncExitStack, contextmanager

import psutil
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering
from tests.faults import builds

_OUTAGE_SECONDS = 85  # the longest timeout of any client is 75

# Workers and ingresses


async def kill_a_worker(storm):
    await storm.restart(storm.chance.choice(storm.workers))


async def wipe_a_worker(storm):
    await storm.restart(storm.chance.choice(storm.workers), wipe=True)


async def redeploy_the_workers(storm):
    for worker in storm.chance.sample(storm.workers, 2):
        await storm.restart(worker, signal.SIGTERM)
        await storm.until(lambda worker=worker: storm.is_ready(worker))


async def scale_up_and_down(storm):
    """A third worker comes and goes, whether it is joining, restoring or at work by then."""
    for _ in range(8):
        third = storm.stack.launch("worker", storm.workers[0].patch)

        async def has_partitions(third=third):
            return not third.alive or await storm.stack.metric(third, "fiscalstream_worker_partitions")

        async def listens(third=third):
            return not third.alive or (await storm.stack.get(third, "/healthz"))[0]

        await storm.until(storm.chance.choice((listens, has_partitions)))
        await asyncio.sleep(storm.chance.uniform(0, 2))
        await storm.stop(third, signal.SIGTERM)


async def stall_a_worker(storm):
    """It wakes with its old state, after the other has taken over and moved on."""
    with _stalled(storm.chance.choice(storm.workers)):
        await _taken_over(storm)


async def cut_a_worker_off(storm):
    """Clients and its peer still reach it."""
    with storm.brokers.link.cut():
        await _taken_over(storm)
        storm.expect(not await storm.is_ready(storm.workers[0]), "a worker without Kafka not to be ready")


async def rebalance_during_a_restore(storm):
    """The fetch that was in flight is answered only after the partitions have moved."""
    restoring, other = storm.workers

    async def rebalances_if_restoring():
        is_restoring = "restoring" in ((await storm.stack.get(restoring, "/readyz"))[1] or "")
        return is_restoring and await storm.stack.metric(restoring, "fiscalstream_worker_rebalances_total")

    async def is_interrupted():
        return await rebalances_if_restoring() != before

    with storm.brokers.link.holding_fetches(storm.stack.topics.rows):
        await storm.restart(restoring, signal.SIGTERM, wipe=True)
        before = await storm.until(rebalances_if_restoring)
        await storm.restart(other, signal.SIGTERM)
        await storm.until(is_interrupted)


async def replay_with_changed_rules(storm):
    """The offsets go back to before records that the old rules published, and a new release takes over."""
    stack = storm.stack
    places = [TopicPartition(stack.topics.deliveries, n) for n in range(stack.settings.partitions)]
    async with reading(stack.settings, group_id=stack.settings.topic_prefix) as group:
        earlier = {place: await group.committed(place) or 0 for place in places}
    await storm.flowing(records=15)
    release = f"rules-{storm.chance.getrandbits(32)}"
    async with AsyncExitStack() as stopped:
        for worker in storm.workers:
            await stopped.enter_async_context(storm.down(worker, signal.SIGTERM))
            worker.patch = builds.with_changed_rules(release)
        async with reading(stack.settings, group_id=stack.settings.topic_prefix) as group:
            group.assign(places)
            await group.commit(earlier)

    def the_new_rules_publish():
        return release.encode() in storm.witness.last_record

    await storm.until(the_new_rules_publish)


async def kill_an_ingress(storm):
    await storm.restart(storm.chance.choice(storm.ingresses))


async def fill_the_spools_disk(storm):
    """No file of a spooling ingress may grow. Kafka comes back first, and then the room."""
    ingress, answers = storm.ingresses[0], storm.sender.answers

    async def is_not_ready():
        return (await storm.stack.get(ingress, "/readyz"))[0] == 503

    def is_asked_again():
        return answers[ingress, 200] + answers[ingress, 503] > asked + 30

    refused = answers[ingress, 503]
    with storm.brokers.link.cut():
        await _spooling(storm, ingress)
        fill_data_disk(ingress)
        await storm.until(is_not_ready)
        asked = answers[ingress, 200] + answers[ingress, 503]
        await storm.until(is_asked_again)
    storm.expect(answers[ingress, 503] > refused, "503 for what could be stored nowhere")
    await storm.until(lambda: storm.stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
    limit_files(ingress, None)


# Kafka


async def refuse_status_records(storm):
    """A worker is left with rows whose records were never published, and exits."""
    storm.writes_fail, processes = True, [worker.process for worker in storm.workers]

    def a_worker_exits():
        return any(process.poll() is not None for process in processes)

    await _configure_status(storm, {"max.message.bytes": "100"})
    try:
        await storm.until(a_worker_exits)
    finally:
        await _configure_status(storm, {})


async def stall_kafka(storm):
    """A worker dies meanwhile, and what it had sent is written after its death."""
    with _stalled(*storm.brokers.nodes.values()):
        await _spooling(storm, *storm.ingresses)
        await kill_a_worker(storm)
        await asyncio.sleep(storm.chance.uniform(2, 5))
    await storm.brokers.whole()


async def kill_kafka(storm, seconds=0):
    """An ingress dies meanwhile with deliveries in its spool, and must start without Kafka."""
    async with AsyncExitStack() as stopped:
        for node in storm.brokers.nodes.values():
            await stopped.enter_async_context(storm.down(node))
        await _spooling(storm, *storm.ingresses)
        await storm.restart(ingress := storm.chance.choice(storm.ingresses))
        await storm.until(lambda: storm.is_ready(ingress))
        await asyncio.sleep(seconds)
    await storm.brokers.whole()


async def kill_kafka_past_every_timeout(storm):
    storm.writes_fail = True
    await kill_kafka(storm, _OUTAGE_SECONDS)


async def cut_a_worker_off_past_every_timeout(storm):
    """No connection is refused, so only the timeouts tell."""
    storm.writes_fail = True
    with storm.brokers.link.cut():
        await asyncio.gather(_taken_over(storm), asyncio.sleep(_OUTAGE_SECONDS))


async def kill_each_leader(storm):
    """For three brokers. Every partition must flow again while each is still down."""
    spared = set(storm.brokers.nodes)
    while spared:
        led = await storm.brokers.leaders(storm.stack.topics)
        spared.remove(victim := max(sorted(spared), key=led.__getitem__))
        storm.say(f"  broker {victim}, which leads {led[victim]} partitions")
        async with storm.down(storm.brokers.nodes[victim]):
            await asyncio.sleep(1)
            await storm.calm()
        await storm.brokers.whole()


SHORT = [
    *(kill_a_worker, wipe_a_worker, redeploy_the_workers, stall_a_worker, cut_a_worker_off),
    *(rebalance_during_a_restore, replay_with_changed_rules, kill_an_ingress, fill_the_spools_disk),
    *(refuse_status_records, stall_kafka, kill_kafka),
]
LONG = [
    *SHORT,
    *(scale_up_and_down, kill_each_leader, kill_kafka_past_every_timeout, cut_a_worker_off_past_every_timeout),
]


@contextmanager
def _stalled(*services):
    for service in services:
        service.send(signal.SIGSTOP)
    try:
        yield
    finally:
        for service in services:
            service.send(signal.SIGCONT)


async def _taken_over(storm):
    """Returns once the other worker has moved on, and both have been asked about what it published."""
    await asyncio.sleep(1)  # for what was already on its way
    await storm.flowing(records=20)
    enough = storm.witness.asked + 100
    await storm.until(lambda: storm.witness.asked >= enough)


async def _spooling(storm, *ingresses):
    async def all_spool():
        return all([await storm.stack.metric(one, "fiscalstream_ingress_spool_deliveries") for one in ingresses])

    await storm.until(all_spool)


def fill_data_disk(service):
    """Leaves room for the log, which is far smaller than a spool in use."""
    limit_files(service, service.log_file.stat().st_size + 16384)


def limit_files(service, size):
    """To the service, a write past `size` in any file fails as on a full disk. None lifts the limit."""
    process = psutil.Process(service.process.pid)
    _, most = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


async def _configure_status(storm, changes):
    topics = storm.stack.topics
    config = topics.config(topics.status, len(storm.brokers.nodes)) | changes
    async with administering(storm.stack.settings) as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topics.status, config)])
