"""Each workaround for Faust or aiokafka, by a scenario that passes with it and fails on a build without it.

The failure must be the scenario's own `expect`. A timeout or any other error proves nothing, and fails the test.
"""

import asyncio
import signal

import psutil
import pytest
from aiokafka import TopicPartition

from fiscalstream.kafka.connection import reading
from fiscalstream.kafka.installation import administering, describe_existing
from tests.runtime.trial import CANCELLATIONS, DELIVERIES, HELD_RESTORE, SUBJECTS, Trial
from tests.support import brokers
from tests.support.processes import free_port
from tests.support.stack import eventually

SCENARIOS = {}


class BrokenError(Exception):
    pass


def expect(is_so, otherwise):
    if not is_so:
        raise BrokenError(otherwise)


def without(build, reason):
    """Registers a scenario, with the Python that takes its workaround out of a worker and what then goes wrong."""

    def register(scenario):
        SCENARIOS[scenario.__name__] = scenario, build, reason
        return scenario

    return register


async def expect_all_after_a_restart(trial, worker, repair=None):
    await trial.settled_or_exited(worker)
    worker.stop(signal.SIGTERM)
    if repair:
        await repair()
    await trial.ready(trial.worker())
    await trial.settle()
    expect(sorted(await trial.documents()) == sorted(SUBJECTS), "documents were never published")


@without(
    """
@around(Pipeline, "_send_outputs")
async def _(original, *args):
    with contextlib.suppress(Exception):
        await original(*args)
    return True
""",
    "documents were never published",
)
async def no_offset_is_committed_past_a_failed_send(trial):
    await trial.ready(worker := trial.worker())
    await brokers.configure(trial, trial.topics.status, max_message_bytes=100)
    await trial.publish(*DELIVERIES)
    await expect_all_after_a_restart(trial, worker, lambda: brokers.configure(trial, trial.topics.status))


@without(
    """
@around(Pipeline, "handle")
async def _(original, self, fetched):
    with contextlib.suppress(sqlite3.Error):
        await original(self, fetched)
    for partition in fetched:
        self._confirm(partition, self.checkpoints[partition].expected)
""",
    "documents were never published",
)
async def an_exception_in_the_agent_acknowledges_nothing(trial):
    await trial.publish(*DELIVERIES)
    worker = trial.worker("PartitionStore.known = lambda *_: sqlite3.connect('/no/such/disk')")
    await expect_all_after_a_restart(trial, worker)


@without(
    """
@around(Pipeline, "_inputs")
def _(original, self, fetched):
    for partition, batch in fetched.items():
        self.checkpoints[partition].expected = batch[0].offset
    return original(self, fetched)
""",
    "documents were never published",
)
async def a_dropped_record_stops_the_worker_before_any_commit(trial):
    await trial.publish(*DELIVERIES)
    worker = trial.worker("""
@around(consumer, "fetch")
async def _(original, *args):
    return {tp: records[1:] or records for tp, records in (await original(*args)).items()}
""")
    await expect_all_after_a_restart(trial, worker)


@without("consumer.Consumer.seek_all = lambda *_: asyncio.sleep(0)", "it started at a stranger's commit")
async def deliveries_are_fetched_from_the_checkpoint(trial):
    await trial.publish(*DELIVERIES)
    async with reading(trial.settings, group_id=trial.settings.topic_prefix) as group:
        group.assign(tps := [TopicPartition(trial.topics.deliveries, n) for n in range(4)])
        await group.commit(await group.end_offsets(tps))
    await trial.publish(*CANCELLATIONS)
    await trial.settled_or_exited(worker := trial.worker())
    expect("lacks offsets" not in worker.log, "it started at a stranger's commit")
    assert {document["version"] for document in (await trial.documents()).values()} == {2}


@without(
    """
async def fetch(client, wanted, most):
    client.resume(*client.assignment())
    return await client._fetcher.fetched_records(set(), 0.2)
consumer.fetch = fetch
""",
    "it was handed deliveries of a partition that is restoring",
)
async def a_fetch_brings_only_the_partitions_that_are_wanted(trial):
    await trial.publish(DELIVERIES[0])
    await trial.settled_or_exited(first := trial.worker())
    first.stop(signal.SIGTERM)
    await trial.publish(*CANCELLATIONS)
    trial.arm()
    worker = trial.worker(HELD_RESTORE)  # one partition has a row to restore, and the others run

    async def has_exited_or_published():
        return not worker.alive or len(await trial.documents()) > 1

    await eventually(has_exited_or_published)
    expect("KeyError" not in worker.log, "it was handed deliveries of a partition that is restoring")
    trial.arm(False)
    await trial.settle()
    assert await trial.statuses(worker) == {200}


@without(
    "from streams.runtime.workarounds import unpacking; unpacking.install = lambda: None",
    "a transaction looked like lost records",
)
async def transactions_leave_no_gap_and_no_lag_and_an_aborted_one_has_no_effect(trial):
    trial.variables["PARTITIONS"] = 1
    await trial.publish(DELIVERIES[0])
    await brokers.transact(trial, *DELIVERIES[1:3], commit=True)
    await brokers.transact(trial, *DELIVERIES[3:6], commit=False)
    await brokers.transact(trial, DELIVERIES[6], commit=True)
    await trial.settled_or_exited(worker := trial.worker())
    expect("lacks offsets" not in worker.log, "a transaction looked like lost records")
    await trial.until_gauge(worker, "lag_records", 0)
    assert sorted(await trial.documents()) == [*SUBJECTS[:3], SUBJECTS[6]]


@without(
    """
@around(Pipeline, "_write_rows")
async def _(original, self, processor):
    if not await original(self, processor):
        for n, rows in processor.batch.rows.items():
            values = [row.encode(self.store[n].progress.end) for row in rows]
            self.store[n].append(zip(values, rows, processor.entries[n]))
    return True
""",
    "the changelog lacks rows whose records were published",
)
async def a_write_behind_a_former_owners_rows_does_not_pass_over_them(trial):
    worker = await trial.filled()
    late = {row.partition: row for row in await trial.read(trial.topics.rows)}.values()
    await brokers.write(trial, *[(row.topic, row.partition, row.key, row.value, []) for row in late])
    await trial.publish(*CANCELLATIONS)
    await trial.settle()
    assert worker.stop(signal.SIGTERM) == 0
    await trial.ready(fresh := trial.worker())
    statuses = {document["status"] for document in await trial.listing("/v1/documents", fresh)}
    expect(statuses == {"canceled"}, "the changelog lacks rows whose records were published")


@without(
    """
@around(table.RowStore, "apply_changelog_batch")
def _(original, *args, **options):
    try:
        original(*args, **options)
    except sqlite3.Error:
        print("went on", flush=True)
""",
    "it went on without the rows",
)
async def an_error_while_restoring_ends_the_worker_there(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    worker = trial.worker("PartitionStore.restore = lambda *_: sqlite3.connect('/no/such/disk')")
    await eventually(lambda: not worker.alive or "went on" in worker.log)
    expect("went on" not in worker.log, "it went on without the rows")
    assert "SQLITE_CANTOPEN" in worker.log


@without("Membership.has_lease = True", "it answered from old state")
async def a_worker_that_the_group_has_replaced_does_not_answer_from_old_state(trial):
    cut_off = await trial.filled("""
from aiokafka.client import AIOKafkaClient
@around(AIOKafkaClient, "send")
async def _(original, *args, **options):
    while armed():
        await asyncio.sleep(0.1)
    return await original(*args, **options)
""")
    trial.arm()
    await trial.ready(trial.launch("worker"))
    await trial.publish(CANCELLATIONS[0])
    await trial.settle()
    status, answer = await trial.get(cut_off, f"/v1/documents/{SUBJECTS[0]}")
    expect(answer["status"] != "authorized", "it answered from old state")
    assert status == 503


@without(
    """
from streams.runtime.workarounds import fetch
fetch._arrived = lambda client, wanted: client._fetcher.fetched_records(wanted, 0, 50)
""",
    "the fetch waited for an assignment",
)
async def a_fetch_does_not_wait_for_the_rebalance_that_waits_for_it(trial):
    provocation = """
@around(consumer, "fetch")
async def _(original, client, *args):
    if armed():
        os.remove("armed")
        client._coordinator.request_rejoin()
        while not client._subscription.reassignment_in_progress:
            await asyncio.sleep(0.01)
        fetching, state = asyncio.current_task(), client._subscription
        @around(state, "wait_for_assignment")
        def _(wait):
            if asyncio.current_task() is fetching:
                print("deadlock", flush=True)
            return wait()
    return await original(client, *args)
"""
    await trial.ready(worker := trial.worker(provocation))
    trial.arm()
    await eventually(lambda: "deadlock" in worker.log or worker.log.count("Partitions assigned") == 2)
    expect("deadlock" not in worker.log, "the fetch waited for an assignment")


@without("Membership.serves = lambda *_: True", "it said that a document does not exist")
async def a_worker_that_is_restoring_gives_no_false_404(trial):
    (await trial.filled()).stop(signal.SIGTERM)
    trial.arm()
    worker = trial.worker(HELD_RESTORE + "router._WAIT_SECONDS = 0")
    await trial.until_gauge(worker, "restore_remaining_rows", len(DELIVERIES))
    statuses = await trial.statuses(worker)
    expect(404 not in statuses, "it said that a document does not exist")
    assert statuses == {503}
    assert await trial.gauge(worker, "lag_records")


@without(
    """
@around(router, "partition_for")
def _(original, key, partitions):
    return original(b'"%b"' % key, partitions)
""",
    "it looked in the wrong partition",
)
async def a_query_goes_to_the_owner_of_the_raw_key(trial):
    await trial.publish(*DELIVERIES)
    await trial.ready(*(workers := (trial.worker(), trial.worker())))
    await trial.settle()
    expect(await trial.statuses(workers[0]) == {200}, "it looked in the wrong partition")


@without(
    """
@around(assignor, "assign")
def _(original, reports, partitions, replicas):
    return original(reports, 7, replicas)
""",
    "it was given partitions that the installation does not use",
)
async def partitions_added_to_a_topic_do_no_harm(trial):
    await trial.publish(*DELIVERIES[:6])
    await brokers.add_partitions(trial, trial.topics.deliveries, 7)
    await brokers.add_partitions(trial, trial.topics.status, 5)
    await trial.publish(*DELIVERIES[6:])
    worker = trial.worker()
    await eventually(lambda: list(worker.directory.glob("store/partition-3.*")))
    await trial.ready_or_exited(worker)
    is_extra = any(worker.directory.glob("store/partition-[456].*"))
    expect(not is_extra, "it was given partitions that the installation does not use")
    await trial.ready(second := trial.worker())
    await trial.settle()
    assert [await trial.gauge(one, "partitions") for one in (worker, second)] == [2, 2]
    assert await trial.statuses(second) == {200}
    assert max(record.partition for record in await trial.read(trial.topics.status)) == 3


@without(
    f"""
import faust
@around(faust.App, "__init__")
def _(original, *args, **options):
    original(*args, **options | dict(web_enabled=True, web_bind="127.0.0.1", web_port={free_port()}))
""",
    "it listens on another port too",
)
async def a_worker_listens_on_its_own_port_alone_and_serves_no_table(trial):
    await trial.ready(worker := trial.worker())
    sockets = psutil.Process(worker.process.pid).net_connections()
    listening = [tuple(one.laddr) for one in sockets if one.status == "LISTEN"]
    expect(listening == [("127.0.0.1", worker.port)], "it listens on another port too")
    assert (await trial.get(worker, "/table/"))[0] == 404


@without(
    """
from fiscalstream.kafka.topics import Topics
Topics.config, Topics.faults = lambda *_: {}, lambda *_: []
""",
    "records expire",
)
async def topics_are_created_to_keep_everything(trial):
    await trial.ready(trial.worker())
    async with administering(trial.settings) as admin:
        existing = await describe_existing(admin, trial.topics)
    expect([found.config["retention.ms"] for found in existing.values()] == ["-1"] * 6, "records expire")


@pytest.mark.parametrize("name", SCENARIOS)
async def test_workaround(kafka, tmp_path, name):
    scenario, build_without, reason = SCENARIOS[name]

    async def run(build, label):
        (tmp_path / label).mkdir()
        async with Trial(tmp_path / label, kafka) as trial:
            trial.build = build
            await scenario(trial)

    async def fails_without():
        with pytest.raises(BrokenError, match=reason):
            await run(build_without, "without")

    for outcome in await asyncio.gather(run("", "with"), fails_without(), return_exceptions=True):
        if outcome:
            raise outcome
