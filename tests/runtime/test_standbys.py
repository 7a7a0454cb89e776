"""Standbys, warming up and readiness, on real workers."""

import asyncio
import signal
import sqlite3
from contextlib import closing

import pytest

from fiscalstream import simulator
from fiscalstream.kafka.topics import partition_for
from tests.runtime.trial import CANCELLATIONS, HELD_RESTORE, SUBJECTS, Trial
from tests.support import brokers
from tests.support.build import result
from tests.support.stack import eventually, outcomes_of

EVERY_ROW_COUNTS = "assignment.acceptable_lag = recovery.acceptable_lag = lambda _: 0\n"


@pytest.fixture
async def trial(kafka, tmp_path):
    async with Trial(tmp_path, kafka) as fresh:
        yield fresh


def files_of(worker):
    return {path.name: path for path in worker.directory.glob("store/*.sqlite3")}


def contents(worker):
    """Every record of every table, rows and indexes alike, by file and table."""
    found = {}
    for name, path in files_of(worker).items():
        with closing(sqlite3.connect(path)) as db:
            for _, table, kind, *_ in db.execute("PRAGMA main.table_list").fetchall():
                if table == "counts":
                    found[name, table] = set(db.execute("SELECT * FROM counts WHERE n"))
                elif kind == "table" and table != "books":  # that one only bounds a scan, loosely or tightly
                    found[name, table] = set(db.execute(f"SELECT * FROM {table}"))
                elif kind == "virtual":  # a full-text index, whose bytes depend on when it was merged
                    db.execute(f"CREATE VIRTUAL TABLE temp.of_{table} USING fts5vocab(main, {table}, instance)")
                    found[name, table] = set(db.execute(f"SELECT * FROM temp.of_{table}"))
    return found


async def test_a_promoted_standby_equals_its_former_owner_key_by_key_also_after_fenced_rows(trial):
    day = simulator.day(300, seed=5)
    ingress, workers = trial.launch("ingress"), [trial.worker(), trial.worker()]
    await trial.ready(ingress, *workers)
    await trial.play(day.webhooks[:200], ingress)
    await trial.settle()
    # As from a replaced worker: rows that do not land where they expected to, and that void the owner's next ones.
    late = {row.partition: row for row in await trial.read(trial.topics.rows)}.values()
    await brokers.write(trial, *[(row.topic, row.partition, row.key, row.value, []) for row in late])
    await trial.play(day.webhooks[200:], ingress)
    await trial.settle()
    assert all("Another write reached the changelog first" in worker.log for worker in workers)
    assert [await trial.gauge(worker, "standby_partitions") for worker in workers] == [2, 2]
    published = await trial.documents()
    assert outcomes_of(published) == day.outcomes
    months = {f"/v1/months/{document['month']}" for document in published.values() if document["month"]}
    lists = ["/v1/documents", "/v1/notices", "/v1/attention", *months]
    before = [await trial.listing(path, workers[0]) for path in lists]

    await trial.until_gauge(workers[0], "standby_lag_rows", 0)
    assert workers[0].stop(signal.SIGTERM) == 0
    for subject, document in published.items():  # with no retry, since a query waits the rebalance out
        assert await trial.get(workers[1], f"/v1/documents/{subject}") == (200, document)
    assert [await trial.listing(path, workers[1]) for path in lists] == before
    assert workers[1].stop(signal.SIGTERM) == 0
    assert len(files_of(workers[1])) == 4
    assert contents(workers[1]) == contents(workers[0])


async def test_a_cold_worker_warms_up_before_it_takes_over_or_is_ready_and_the_disk_that_it_replaces_is_freed(trial):
    trial.variables["STANDBY_REPLICAS"] = 0
    first = await trial.filled(EVERY_ROW_COUNTS)
    trial.arm()
    cold = trial.worker(EVERY_ROW_COUNTS + HELD_RESTORE)
    await eventually(lambda: trial.gauge(cold, "standby_lag_rows"))
    await trial.publish(*CANCELLATIONS)
    await trial.settle()
    assert [await trial.gauge(worker, "partitions") for worker in (first, cold)] == [4, 0]
    assert [(await trial.get(worker, "/readyz"))[0] for worker in (first, cold)] == [200, 503]
    assert await trial.statuses(cold) == {200}

    trial.arm(False)
    while (await trial.get(cold, "/readyz"))[0] != 200:
        assert (await trial.get(first, "/readyz"))[0] == 200
        assert await trial.statuses(first) == {200}
        await asyncio.sleep(0.05)
    assert [await trial.gauge(worker, "partitions") for worker in (first, cold)] == [2, 2]
    await eventually(lambda: len(files_of(first)) == 2)
    assert not files_of(first).keys() & files_of(cold).keys()
    assert {document["status"] for document in await trial.listing("/v1/documents", cold)} == {"canceled"}


async def test_a_partition_that_is_restoring_holds_up_neither_the_changes_nor_the_look_ups_of_the_others(trial):
    worker = await trial.filled(HELD_RESTORE + "router._WAIT_SECONDS = 0")
    trial.arm()
    await trial.ready(other := trial.worker())
    await trial.publish(*CANCELLATIONS)
    await trial.settle()
    assert other.stop(signal.SIGTERM) == 0
    await eventually(lambda: trial.gauge(worker, "restore_remaining_rows"))

    async def partitions_by_answer():
        found = {200: set(), 503: set()}
        for subject in SUBJECTS:
            found[(await trial.get(worker, f"/v1/documents/{subject}"))[0]].add(partition_for(subject.encode(), 4))
        assert [len(partitions) for partitions in found.values()] == [2, 2]
        return found

    running = (await eventually(partitions_by_answer))[200]
    await trial.publish(*[result(3, "Autorizada", "dce", f"E{n}") for n in range(12)])
    expected = {s for n in range(12) if partition_for((s := f"shop/dce/7001/E{n}").encode(), 4) in running}

    async def the_others_have_published():
        return (await trial.documents()).keys() - SUBJECTS == expected

    await eventually(the_others_have_published)
    assert (await trial.get(worker, "/v1/documents"))[0] == 503
    trial.arm(False)
    await trial.settle()
    assert len(await trial.listing("/v1/documents", worker)) == 24
