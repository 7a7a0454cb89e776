"""A failure at each of the pipeline's steps, by name."""

import pytest

from fiscalstream.errors import NeedsOperatorError
from streams.store.database import ForeignStoreError
from tests.support.build import result
from tests.support.table import TOPICS, CrashError, Table

D1, FIRST, SECOND = "shop/nfe/7001/D1", result(1, "Negada"), result(2, "Autorizada")


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path, partitions=1)


async def test_a_row_that_is_not_confirmed_is_neither_stored_nor_published_nor_committed(table):
    table.sends_left = 0
    with pytest.raises(CrashError):
        await table.run(FIRST)
    assert (table.document(D1), table.read(TOPICS.status)) == (None, [])
    assert table.pipeline.checkpoints[0].confirmed == 0


async def test_an_output_that_is_not_confirmed_holds_the_commit_back_and_is_sent_by_the_next_owner(table):
    table.sends_left = 1
    with pytest.raises(CrashError):
        await table.run(FIRST)
    table.commit()
    table.start()
    await table.run()
    assert (len(table.read(TOPICS.rows)), len(table.read(TOPICS.status))) == (1, 1)


async def test_what_is_committed_is_not_sent_again(table):
    await table.run(FIRST, SECOND)
    table.commit()
    table.start()
    await table.run()
    assert len(table.read(TOPICS.status)) == 2


async def test_a_replaced_workers_rows_are_void_and_it_publishes_nothing(table, monkeypatch):
    replaced, its_membership = table.pipeline, table.membership
    table.put(FIRST, SECOND)
    waiting = table.waiting()
    table.start()
    await table.pipeline.handle({0: waiting[0][:1]})
    with monkeypatch.context() as its_rules:
        its_rules.setattr("fiscalstream.lifecycle.events.STATUS_CHANGED", "of another release")
        await replaced.handle(waiting)
    assert (its_membership.is_suspended, len(table.read(TOPICS.rows)), len(table.read(TOPICS.status))) == (True, 3, 1)

    table.start()
    await table.run()
    assert [document["status"] for document in table.versions()[D1]] == ["rejected", "authorized"]
    assert not any(b"another release" in record.value for record in table.read(TOPICS.status))


async def test_a_worker_out_of_touch_writes_nothing(table):
    table.membership.heartbeat_sent_at = float("-inf")
    await table.run(FIRST)
    assert (table.read(TOPICS.rows), table.pipeline.checkpoints[0].confirmed) == ([], 0)


async def test_a_hole_in_the_offsets_stops_the_worker(table):
    table.put(FIRST, SECOND)
    with pytest.raises(NeedsOperatorError, match=r"partition 0 of t.deliveries lacks offsets 0 to 0.*--offsets 0:0-0"):
        await table.pipeline.handle({0: table.waiting()[0][1:]})


async def test_somebody_elses_commit_skips_nothing(table):
    await table.run(FIRST)
    table.put(SECOND)
    table.committed = {0: (2, "")}
    table.start()
    await table.run()
    assert table.document(D1)["status"] == "authorized"


async def test_the_store_refuses_a_changelog_with_a_hole_a_later_format_or_other_rows(table):
    await table.run(FIRST)
    (row,) = table.read(TOPICS.rows)
    for offset, value, error in (
        (2, row.value, NeedsOperatorError),
        (1, bytes([row.value[0] + 1]) + row.value[1:], NeedsOperatorError),
        (0, row.value + b"!", ForeignStoreError),
    ):
        with pytest.raises(error):
            table.store[0].restore([(offset, value)])
    assert table.store[0].progress.end == 1
