"""What goes wrong in a chaos run. Each fault waits until it has had its effect, and then lets go."""

import asyncio
import resource
import signal
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

import psutil
from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering
from tests.faults import builds

_OUTAGE_SECONDS = 85  # the longest timeout of any client is 75
_LONGEST_REBALANCE_SECONDS = 15  # a worker stays ready through the session timeout and 3 s more

# Workers and ingresses


async def kill_a_worker(chaos):
    await chaos.restart(chaos.chance.choice(chaos.workers))


async def wipe_a_worker(chaos):
    await chaos.restart(chaos.chance.choice(chaos.workers), wipe=True)


async def redeploy_the_workers(chaos):
    for worker in chaos.chance.sample(chaos.workers, 2):
        await chaos.restart(worker, signal.SIGTERM)
        await chaos.until(lambda worker=worker: chaos.is_ready(worker))


async def scale_up_and_down(chaos):
    """A third worker comes and goes, whether it is joining, restoring or at work by then."""
    for _ in range(2):
        third = chaos.stack.launch("worker", chaos.workers[0].patch)

        async def has_partitions(third=third):
            return not third.alive or await chaos.metric(third, "partitions")

        async def listens(third=third):
            return not third.alive or (await chaos.stack.get(third, "/healthz"))[0]

        await chaos.until(chaos.chance.choice((listens, has_partitions)))
        await asyncio.sleep(chaos.chance.uniform(0, 2))
        await chaos.stop(third, signal.SIGTERM)


async def stall_a_worker(chaos):
    """It wakes with its old state, after the other has taken over and moved on."""
    with _stalled(chaos.chance.choice(chaos.workers)):
        await _taken_over(chaos)


async def cut_a_worker_off(chaos):
    """Clients and its peer still reach it."""
    with chaos.brokers.link.cut():
        rebalance_ends = time.monotonic() + _LONGEST_REBALANCE_SECONDS
        await _taken_over(chaos)
        if await chaos.is_ready(chaos.workers[0]):  # it was cut off in a rebalance, and cannot tell yet
            await asyncio.sleep(rebalance_ends - time.monotonic())
        chaos.expect(not await chaos.is_ready(chaos.workers[0]), "a worker without Kafka not to be ready")


async def rebalance_during_a_warm_up(chaos):
    """The fetch that was in flight is answered only after the partitions have moved there and back."""
    async with _warming_up(chaos) as (cold, owner):
        before = await chaos.metric(cold, "rebalances_total")
        await chaos.restart(owner, signal.SIGTERM)

        async def is_interrupted():
            return await chaos.metric(cold, "rebalances_total") >= before + 2

        await chaos.until(is_interrupted)


async def kill_during_a_warm_up(chaos):
    """Either the worker that is warming up, or the one that has the only copy."""
    async with _warming_up(chaos) as workers:
        await chaos.restart(chaos.chance.choice(workers))


async def kill_during_a_promotion(chaos):
    """The standby has been made active, and has not yet restored the last rows of the former owner."""
    promoted, former = chaos.workers
    await _balanced(chaos)
    with _standbys_held(chaos):
        await chaos.flowing()
        async with chaos.down(former, signal.SIGTERM):
            await chaos.until(lambda: chaos.metric(promoted, "restore_remaining_rows"))
            await chaos.restart(promoted)


async def promote_a_standby_that_is_far_behind(chaos):
    """Its own partitions run on while it restores."""
    promoted, former = chaos.workers
    await _balanced(chaos)
    async with AsyncExitStack() as former_is_down:
        with _standbys_held(chaos):
            await chaos.flowing(records=builds.BEHIND_ROWS)
            own = await chaos.metric(promoted, "partitions")
            await former_is_down.enter_async_context(chaos.down(former))
            await chaos.until(lambda: chaos.metric(promoted, "restore_remaining_rows"))
            await chaos.flowing(partitions=own)
        await chaos.flowing()


async def lose_both_copies(chaos):
    first, second = (chaos.down(worker, wipe=True) for worker in chaos.workers)
    async with first, second:
        pass


async def replay_with_changed_rules(chaos):
    """The offsets go back to before records that the old rules published, and a new release takes over."""
    stack = chaos.stack
    tps = [TopicPartition(stack.topics.deliveries, n) for n in range(stack.settings.partitions)]
    async with reading(stack.settings, group_id=stack.settings.topic_prefix) as group:
        earlier = {tp: await group.committed(tp) or 0 for tp in tps}
    await chaos.flowing(records=15)
    release = f"rules-{chaos.chance.getrandbits(32)}"
    async with AsyncExitStack() as stopped:
        for worker in chaos.workers:
            await stopped.enter_async_context(chaos.down(worker, signal.SIGTERM))
            worker.patch = builds.WARMS_UP_EARLY + builds.with_changed_rules(release)
        async with reading(stack.settings, group_id=stack.settings.topic_prefix) as group:
            group.assign(tps)
            await group.commit(earlier)

    def the_new_rules_publish():
        return release.encode() in chaos.observer.last_record

    await chaos.until(the_new_rules_publish)


async def kill_an_ingress(chaos):
    await chaos.restart(chaos.chance.choice(chaos.ingresses))


async def fill_the_spools_disk(chaos):
    """No file of a spooling ingress may grow. Kafka comes back first, and then the room."""
    ingress, answers = chaos.ingresses[0], chaos.sender.answers

    async def is_not_ready():
        return (await chaos.stack.get(ingress, "/readyz"))[0] == 503

    def is_asked_again():
        return answers[ingress, 200] + answers[ingress, 503] > asked + 30

    refused = answers[ingress, 503]
    with chaos.brokers.link.cut():
        await _spooling(chaos, ingress)
        fill_data_disk(ingress)
        await chaos.until(is_not_ready)
        asked = answers[ingress, 200] + answers[ingress, 503]
        await chaos.until(is_asked_again)
    chaos.expect(answers[ingress, 503] > refused, "503 for what could be stored nowhere")
    await chaos.until(lambda: chaos.stack.metric(ingress, "fiscalstream_ingress_kafka_connected"))
    limit_files(ingress, None)


# Archivers


async def kill_an_archiver(chaos):
    """It dies with open jobs and loses its disk, and the other has to find them."""
    victim, other = chaos.chance.sample(chaos.archivers, 2)
    await chaos.until(lambda: _archiver_metric(chaos, victim, "partitions"))
    chaos.files.refuse = lambda *_: 503
    try:
        await chaos.until(lambda: _archiver_metric(chaos, victim, "retrying_files"))
        await chaos.flowing()  # so that it commits meanwhile
        async with chaos.down(victim, signal.SIGKILL, wipe=True):

            async def the_other_has_all():
                return await _archiver_metric(chaos, other, "partitions") == chaos.stack.settings.partitions

            await chaos.until(the_other_has_all)
    finally:
        chaos.files.refuse = lambda *_: None


async def fill_the_archives_disk(chaos):
    """Every write breaks off after its first bytes. The archivers recover with no restart."""

    async def all_have(name, value):
        return all([await _archiver_metric(chaos, one, name) == value for one in chaos.archivers])

    await chaos.until(lambda: all_have("partitions", chaos.stack.settings.partitions / 2))
    for archiver in chaos.archivers:
        limit_files(archiver, 100)
    await chaos.until(lambda: all_have("archive_writable", 0))
    chaos.expect(not await chaos.is_ready(chaos.archivers[0]), "an archiver that cannot store not to be ready")
    await chaos.flowing()
    for archiver in chaos.archivers:
        limit_files(archiver, None)
    await chaos.until(lambda: all_have("archive_writable", 1))


# Kafka


async def refuse_status_records(chaos):
    """A worker is left with rows whose records were never published, and exits."""
    chaos.writes_fail, processes = True, [worker.process for worker in chaos.workers]

    def a_worker_exits():
        return any(process.poll() is not None for process in processes)

    await _configure_status(chaos, {"max.message.bytes": "100"})
    try:
        await chaos.until(a_worker_exits)
    finally:
        await _configure_status(chaos, {})


async def stall_kafka(chaos):
    """A worker dies meanwhile, and what it had sent is written after its death."""
    with _stalled(*chaos.brokers.nodes.values()):
        await _spooling(chaos, *chaos.ingresses)
        await kill_a_worker(chaos)
        await asyncio.sleep(chaos.chance.uniform(2, 5))
    await chaos.brokers.whole()


async def kill_kafka(chaos, seconds=0):
    """An ingress dies meanwhile with deliveries in its spool, and must start without Kafka."""
    async with AsyncExitStack() as stopped:
        for node in chaos.brokers.nodes.values():
            await stopped.enter_async_context(chaos.down(node))
        await _spooling(chaos, *chaos.ingresses)
        await chaos.restart(ingress := chaos.chance.choice(chaos.ingresses))
        await chaos.until(lambda: chaos.is_ready(ingress))
        await asyncio.sleep(seconds)
    await chaos.brokers.whole()


async def kill_kafka_past_every_timeout(chaos):
    chaos.writes_fail = True
    await kill_kafka(chaos, _OUTAGE_SECONDS)


async def cut_a_worker_off_past_every_timeout(chaos):
    """No connection is refused, so only the timeouts tell."""
    chaos.writes_fail = True
    with chaos.brokers.link.cut():
        await asyncio.gather(_taken_over(chaos), asyncio.sleep(_OUTAGE_SECONDS))


async def kill_each_leader(chaos):
    """For three brokers. Every partition must flow again while each is still down."""
    spared = set(chaos.brokers.nodes)
    while spared:
        led = await chaos.brokers.leaders(chaos.stack.topics)
        spared.remove(victim := max(sorted(spared), key=led.__getitem__))
        chaos.say(f"  broker {victim}, which leads {led[victim]} partitions")
        async with chaos.down(chaos.brokers.nodes[victim]):
            await asyncio.sleep(1)
            await chaos.calm()
        await chaos.brokers.whole()


QUICK = [
    *(kill_a_worker, wipe_a_worker, redeploy_the_workers, stall_a_worker, cut_a_worker_off, scale_up_and_down),
    *(rebalance_during_a_warm_up, kill_during_a_warm_up, kill_during_a_promotion, lose_both_copies),
    *(replay_with_changed_rules, kill_an_ingress),
]
SLOWER = [promote_a_standby_that_is_far_behind, fill_the_spools_disk, refuse_status_records, stall_kafka]
SLOWEST = [kill_kafka, kill_each_leader, kill_kafka_past_every_timeout, cut_a_worker_off_past_every_timeout]
OF_ARCHIVERS = [kill_an_archiver, fill_the_archives_disk]
# These restore whole partitions, which takes longer and longer as the run goes on.
_RESTORING = [wipe_a_worker, scale_up_and_down, rebalance_during_a_warm_up, kill_during_a_warm_up, lose_both_copies]
_OTHER_QUICK = [fault for fault in QUICK if fault not in _RESTORING]
SOAK = _RESTORING * 6 + _OTHER_QUICK * 21 + SLOWER * 3 + OF_ARCHIVERS * 6 + SLOWEST


def _archiver_metric(chaos, archiver, name):
    return chaos.stack.metric(archiver, f"fiscalstream_archiver_{name}")


async def _balanced(chaos):
    """A worker stays ready while it warms up after a stall. A partition that it then took over could not be restored
    with its standbys held."""

    async def runs_its_share(worker):
        share = chaos.stack.settings.partitions // len(chaos.workers)
        return await chaos.metric(worker, "partitions") == share and await chaos.metric(worker, "serving")

    for worker in chaos.workers:
        await chaos.until(lambda worker=worker: runs_its_share(worker))


def _standbys_held(chaos):
    """The first worker gets no rows from the changelog."""
    return chaos.brokers.link.holding_fetches(chaos.stack.topics.rows)


@asynccontextmanager
async def _warming_up(chaos):
    """Gives a worker that has lost its disk and cannot catch up, and the one that owns everything."""
    cold, owner = chaos.workers
    await chaos.until(lambda: min(chaos.observer.records.values()) > builds.BEHIND_ROWS)
    with _standbys_held(chaos):
        await chaos.restart(cold, signal.SIGTERM, wipe=True)
        await chaos.until(lambda: chaos.metric(cold, "standby_lag_rows"))
        chaos.expect(not await chaos.metric(cold, "partitions"), "a cold worker to own nothing")
        chaos.expect(not await chaos.is_ready(cold), "a cold worker not to be ready")
        yield cold, owner


@contextmanager
def _stalled(*services):
    for service in services:
        service.send(signal.SIGSTOP)
    try:
        yield
    finally:
        for service in services:
            service.send(signal.SIGCONT)


async def _taken_over(chaos):
    """Returns once the other worker has moved on, and both have been asked about what it published."""
    await asyncio.sleep(1)  # for what was already on its way
    await chaos.flowing(records=20)
    enough = chaos.observer.asked + 40
    await chaos.until(lambda: chaos.observer.asked >= enough)


async def _spooling(chaos, *ingresses):
    async def all_spool():
        return all([await chaos.stack.metric(one, "fiscalstream_ingress_spool_deliveries") for one in ingresses])

    await chaos.until(all_spool)


def fill_data_disk(service):
    """Leaves room for the log, which is far smaller than a spool in use."""
    limit_files(service, service.log_file.stat().st_size + 16384)


def limit_files(service, size):
    """To the service, a write past `size` in any file fails as on a full disk. None lifts the limit."""
    process = psutil.Process(service.process.pid)
    _, most = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (most if size is None else size, most))


async def _configure_status(chaos, changes):
    topics = chaos.stack.topics
    config = topics.config(topics.status, len(chaos.brokers.nodes)) | changes
    async with administering(chaos.stack.settings) as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topics.status, config)])
