"""Each mend of Faust, by a scenario that passes with it and fails on a build without it."""

import asyncio
import signal

import psutil
import pytest

from fiscalstream.kafka.installation import administering, describe_existing
from tests.support import brokers
from tests.support.build import result
from tests.support.processes import free_port
from tests.support.stack import Stack, eventually

NAMES = [f"D{n}" for n in range(12)]
DELIVERIES = [result(1, "Autorizada", "dce", name) for name in NAMES]
SUBJECTS = [f"shop/dce/7001/{name}" for name in NAMES]
PRELUDE = """
import asyncio, contextlib, os, sqlite3, time
from streams.processor.pipeline import Pipeline
from streams.runtime.membership import Membership
from streams.runtime import assignor, consumer, recovery, table
from streams.store.partition import PartitionStore as Store
def around(owner, name):
    def install(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **options: wrapper(original, *args, **options))
    return install
def armed():
    return os.path.exists("armed")
"""
SCENARIOS = {}


def without(unmended):
    """Registers a scenario, with the Python that takes its mend out of a worker."""

    def register(scenario):
        SCENARIOS[scenario.__name__] = scenario, unmended
        return scenario

    return register


class Trial(Stack):
    """`worker` starts the build on trial, with whatever makes its fault certain rather than rare."""

    build = ""

    def worker(self, provocation="", **settings):
        return self.launch("worker", f"{PRELUDE}\n{provocation}\n{self.build}", **settings)

    def arm(self, is_armed=True):
        (self.root / "armed").touch() if is_armed else (self.root / "armed").unlink()

    async def filled(self):
        """A worker that has committed DELIVERIES."""
        await brokers.publish(self, *DELIVERIES)
        await self.serving(worker := self.worker())
        await self.settle()
        return worker

    async def serving(self, *workers):
        for worker in workers:
            await self.serves_or_exits(worker)
            assert worker.alive, worker.log

    async def serves_or_exits(self, worker):
        async def has_decided():
            return not worker.alive or (await self.get(worker, "/readyz"))[0] == 200

        await eventually(has_decided)

    async def answers_for_all(self, worker):
        for subject in SUBJECTS:
            await self.serving(worker)
            assert (await self.view(f"/v1/documents/{subject}", worker))[0] == 200

    async def restart_after_a_loss_or_an_exit(self, worker):
        async def has_exited_or_committed():
            if worker.alive:
                await self.settle(timeout=0)
            return True

        await eventually(has_exited_or_committed)
        worker.stop()


@without("""
@around(Pipeline, "_send_outputs")
async def _(original, *args):
    with contextlib.suppress(Exception):
        await original(*args)
    return True
""")
async def no_offset_is_committed_past_a_failed_send(trial):
    await trial.serving(worker := trial.worker())
    await brokers.configure(trial, trial.topics.status, max_message_bytes=100)
    await brokers.publish(trial, *DELIVERIES)
    await trial.restart_after_a_loss_or_an_exit(worker)
    await brokers.configure(trial, trial.topics.status)
    await trial.serving(trial.worker())
    await trial.settle()
    assert sorted(await trial.documents()) == sorted(SUBJECTS)


@without("""
@around(Pipeline, "handle")
async def _(original, self, fetched):
    with contextlib.suppress(sqlite3.Error):
        await original(self, fetched)
    for partition in fetched:
        self._confirm(partition, self.checkpoints[partition].expected)
""")
async def an_exception_in_the_agent_acknowledges_nothing(trial):
    await brokers.publish(trial, *DELIVERIES)
    worker = trial.worker("Store.known = lambda *_: sqlite3.connect('/no/such/disk')")
    await trial.restart_after_a_loss_or_an_exit(worker)
    await trial.serving(trial.worker())
    await trial.settle()
    assert sorted(await trial.documents()) == sorted(SUBJECTS)


@without("""
def resume_partitions(self, tps):
    self._restoring = frozenset(consumer.TopicPartition(*tp) for tp in tps)
consumer.Consumer.resume_partitions = resume_partitions
""")
async def deliveries_are_not_fetched_before_their_seek(trial):
    await brokers.publish(trial, *DELIVERIES)
    await trial.serving(worker := trial.worker("consumer.Consumer.perform_seek = lambda _: asyncio.sleep(3)"))
    await trial.settle()
    await trial.answers_for_all(worker)


@without("""
async def fetch(client, wanted):
    return await client._fetcher.fetched_records(set(), 0.5)
consumer.fetch = fetch
""")
async def a_fetch_brings_only_the_partitions_that_are_wanted(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    await brokers.publish(trial, *[result(2, "Cancelada", "dce", name) for name in NAMES])
    await trial.answers_for_all(trial.worker())  # it restores while deliveries wait


@without("""
@around(Pipeline, "_arrivals")
def _(original, self, fetched):
    for partition, batch in fetched.items():
        self.checkpoints[partition].expected = batch[0].offset
    return original(self, fetched)
""")
async def a_dropped_record_stops_the_worker_before_any_commit(trial):
    await brokers.publish(trial, *DELIVERIES)
    worker = trial.worker("""
@around(consumer, "fetch")
async def _(original, *args):
    return {place: records[1:] or records for place, records in (await original(*args)).items()}
""")
    await trial.restart_after_a_loss_or_an_exit(worker)
    await trial.serving(trial.worker())
    await trial.settle()
    assert sorted(await trial.documents()) == sorted(SUBJECTS)


@without("from streams.runtime.workarounds import thread; thread.show_hidden_offsets = lambda: None")
async def transactions_leave_no_gap_and_no_lag_and_an_aborted_one_has_no_effect(trial):
    trial.variables["PARTITIONS"] = 1
    await brokers.publish(trial, DELIVERIES[0])
    await brokers.transact(trial, *DELIVERIES[1:3], commit=True)
    await brokers.transact(trial, *DELIVERIES[3:6], commit=False)
    await brokers.transact(trial, DELIVERIES[6], commit=True)
    worker = trial.worker()

    async def has_exited_or_caught_up():
        if worker.alive:
            await trial.settle(timeout=0)
            assert await trial.metric(worker, "fiscalstream_worker_lag_records") == 0
        return True

    await eventually(has_exited_or_caught_up)
    assert worker.alive
    assert sorted(await trial.documents()) == [*SUBJECTS[:3], SUBJECTS[6]]


@without("""
@around(Pipeline, "_write_rows")
async def _(original, self, step):
    if not await original(self, step):
        for partition, rows in step.draft.rows.items():
            self.store.append(partition, [(row, row.encode(self.store.progress[partition].end)) for row in rows])
    return True
""")
async def a_write_behind_a_former_owners_rows_does_not_pass_over_them(trial):
    worker = await trial.filled()
    late = {row.partition: row for row in await trial.read(trial.topics.rows)}.values()
    await brokers.write(trial, *[(row.topic, row.partition, row.key, row.value, []) for row in late])
    await brokers.publish(trial, *[result(2, "Cancelada", "dce", name) for name in NAMES])
    await trial.settle()
    assert worker.stop(signal.SIGTERM) == 0
    await trial.serving(fresh := trial.worker())
    assert {document["status"] for document in await trial.listing("/v1/documents", fresh)} == {"canceled"}


@without("table.exit_on_error = lambda _: contextlib.nullcontext()")
async def an_error_while_restoring_ends_the_worker_there(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    trial.arm()
    worker = trial.worker("""
@around(Store, "restore")
def _(original, *args):
    if armed():
        os.remove("armed")
        sqlite3.connect("/no/such/disk")
    original(*args)
""")
    await trial.serves_or_exits(worker)
    assert not worker.alive
    assert "SQLITE_CANTOPEN" in worker.log


@without("Membership.has_lease = True")
async def a_worker_that_the_group_has_replaced_does_not_answer_from_old_state(trial):
    await brokers.publish(trial, *DELIVERIES)
    cut_off = trial.worker("""
from aiokafka.client import AIOKafkaClient
@around(AIOKafkaClient, "send")
async def _(original, *args, **options):
    while armed():
        await asyncio.sleep(0.1)
    return await original(*args, **options)
""")
    await trial.serving(cut_off)
    await trial.settle()
    trial.arm()
    await trial.serving(trial.launch("worker"))
    await brokers.publish(trial, result(2, "Cancelada", "dce", NAMES[0]))
    await trial.settle()
    assert (await trial.get(cut_off, f"/v1/documents/{SUBJECTS[0]}"))[0] == 503


@without("""
from streams.runtime.workarounds import thread
thread._arrived = lambda client, wanted: client._fetcher.fetched_records(wanted, 0, 50)
""")
async def a_fetch_does_not_wait_for_the_rebalance_that_waits_for_it(trial):
    provocation = """
@around(consumer, "fetch")
async def _(original, client, wanted):
    if armed():
        os.remove("armed")
        client._coordinator.request_rejoin()
        await asyncio.sleep(0.5)
    return await original(client, wanted)
"""
    await trial.serving(worker := trial.worker(provocation))
    trial.arm()
    await eventually(lambda: worker.log.count("Worker ready") == 2, timeout=20)


SLOW_RESTORE = """
@around(consumer.Consumer, "_hand_over")
async def _(original, *args):
    if armed():
        print("restoring", flush=True)
        await asyncio.sleep(3)
    await original(*args)
"""


@without("""
from streams.queries import owner
@around(owner.Owner, "answer")
async def _(original, self, view, partitions, arguments):
    return self._store.document(arguments["subject"])
""")
async def a_worker_that_is_restoring_gives_no_false_404(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    trial.arm()
    worker = trial.worker(SLOW_RESTORE)
    await eventually(lambda: "restoring" in worker.log)
    assert {(await trial.get(worker, f"/v1/documents/{subject}"))[0] for subject in SUBJECTS} == {503}
    await eventually(lambda: trial.metric(worker, "fiscalstream_worker_lag_records"))


@without("""
recovery.Recovery.is_current = True
@around(recovery.recovery.Recovery, "_wait")
async def _(original, self, coro, timeout=None):
    await original(self, coro, 1)
""")
async def a_restore_that_outlasts_fausts_timeouts_still_finishes(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    worker = trial.worker(
        """
from streams.runtime.workarounds import app
@around(app.faust.App, "__init__")
def _(original, *args, **options):
    original(*args, broker_request_timeout=1, **options)
@around(consumer.Consumer, "highwaters")
async def _(original, *args):
    await asyncio.sleep(2)
    return await original(*args)
""",
        STALL_TIMEOUT=8,
    )
    await trial.answers_for_all(worker)


@without("""
from streams.queries import cluster
@around(cluster, "partition_for")
def _(original, key, partitions):
    return original(b'"%b"' % key, partitions)
""")
async def a_query_goes_to_the_owner_of_the_raw_key(trial):
    await brokers.publish(trial, *DELIVERIES)
    workers = trial.worker(), trial.worker()
    await shared(trial, workers)
    await trial.answers_for_all(workers[0])


@without("del assignor.Assignor._get_copartitioned_groups")
async def partitions_added_to_a_topic_do_no_harm(trial):
    await brokers.publish(trial, *DELIVERIES[:6])
    await brokers.add_partitions(trial, trial.topics.deliveries, 7)
    await brokers.add_partitions(trial, trial.topics.status, 5)
    await brokers.publish(trial, *DELIVERIES[6:])
    workers = trial.worker(), trial.worker()
    await shared(trial, workers)
    await trial.answers_for_all(workers[1])
    assert max(record.partition for record in await trial.read(trial.topics.status)) == 3


async def shared(trial, workers):
    async def each_has_a_share():
        owned = [await trial.metric(worker, "fiscalstream_worker_partitions") for worker in workers]
        return owned if all(n and n < 4 for n in owned) or any(n and n > 4 for n in owned) else None

    assert await eventually(each_has_a_share) == [2, 2]
    await trial.serving(*workers)
    await trial.settle()


@without(f"""
from streams.runtime.workarounds import app
@around(app.faust.App, "__init__")
def _(original, *args, **options):
    original(*args, **options | dict(web_enabled=True, web_bind="127.0.0.1", web_port={free_port()}))
""")
async def a_worker_listens_on_its_own_port_alone_and_serves_no_table(trial):
    await trial.serving(worker := trial.worker())
    sockets = psutil.Process(worker.process.pid).net_connections()
    assert [tuple(one.laddr) for one in sockets if one.status == "LISTEN"] == [("127.0.0.1", worker.port)]
    assert (await trial.get(worker, "/table/"))[0] == 404


@without("""
from fiscalstream.kafka.topics import Topics
Topics.config, Topics.faults = lambda *_: {}, lambda *_: []
""")
async def topics_are_created_to_keep_everything(trial):
    await trial.serving(trial.worker())
    async with administering(trial.settings) as admin:
        existing = await describe_existing(admin, trial.topics)
    assert [found.config["retention.ms"] for found in existing.values()] == ["-1"] * 6


@without("""
from fiscalstream import logs
logs._SILENCED = ()
""")
async def no_library_gets_to_log_its_records_even_when_debugging(trial):
    await brokers.publish(trial, *DELIVERIES)
    await trial.serving(worker := trial.worker("import logging; logging.basicConfig(level=10)", LOG_LEVEL="DEBUG"))
    await trial.settle()
    assert NAMES[5] not in worker.log
    assert all(line.startswith('{"') for line in worker.log.splitlines())


@pytest.mark.parametrize("name", SCENARIOS)
async def test_mend(kafka, tmp_path, name):
    scenario, unmended = SCENARIOS[name]

    async def run(build, label):
        (tmp_path / label).mkdir()
        async with Trial(tmp_path / label, kafka) as trial:
            trial.build = build
            try:
                await scenario(trial)
            finally:
                if any("Traceback" in service.log and '"<string>"' in service.log for service in trial.services):
                    raise RuntimeError("the patch itself is broken")

    async def fails_without():
        with pytest.raises(AssertionError):
            await run(unmended, "without")

    for outcome in await asyncio.gather(run("", "with"), fails_without(), return_exceptions=True):
        if outcome:
            raise outcome
