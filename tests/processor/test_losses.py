"""What the agent does when deliveries are gone, or are not ours."""

import sqlite3

import pytest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka import records
from fiscalstream.kafka.losses import Loss, Losses
from fiscalstream.tffiscal.routing import key_for
from streams.store.database import disk_trouble
from tests.support.build import key, result
from tests.support.table import TOPICS, CrashError, Table

RESULTS = [result(1, "Autorizada", "dce", f"D{n}") for n in range(4)]
CLAIMING = result(1, "Autorizada", ChaveAcesso=key(1))


@pytest.fixture
def table(tmp_path):
    return Table(tmp_path, partitions=1)


async def reopen(table, start, *accepted):
    """As a worker with an empty disk that finds the deliveries before `start` gone."""
    table.start()
    losses = Losses({(TOPICS.deliveries, 0): start}, accepted=tuple(Loss(TOPICS.deliveries, 0, *at) for at in accepted))
    table.pipeline.open(
        {0: table.committed.get(0)}, {partition: len(log) for partition, log in table.logs.items()}, losses
    )
    while await table.pipeline.resend_expired():
        pass
    await table.run()
    return table.pipeline.checkpoints[0]


@pytest.mark.parametrize("start", range(5))
@pytest.mark.parametrize("commit", ["none", "early", "all", "reset"])
async def test_whatever_has_expired_and_whatever_was_committed_every_row_is_published(table, start, commit):
    await table.run(RESULTS[0])
    if commit == "early":
        table.commit()
    table.sends_left = None if commit == "all" else 3  # the rows, and none of their outputs
    try:
        await table.run(*RESULTS[1:])
        table.commit()
    except CrashError:
        table.committed = {0: (start, "")} if commit == "reset" else table.committed
    assert (await reopen(table, start)).confirmed == 4
    assert (len(table.versions()), len(table.read(TOPICS.rows))) == (4, 4)


async def test_an_acceptance_covers_its_own_offsets_and_no_more(table):
    await table.run(RESULTS[0])
    table.put(*RESULTS[1:])
    with pytest.raises(NeedsOperatorError, match="lacks offsets 1 to 2"):
        await reopen(table, 3, (0, 1))
    assert (await reopen(table, 3, (0, 2))).confirmed == 4
    assert [subject[-2:] for subject in table.versions()] == ["D0", "D3"]


async def test_an_accepted_gap_in_the_middle_is_passed(table):
    point = await reopen(table, 0, (1, 2))
    table.put(*RESULTS)
    await table.pipeline.handle({0: table.waiting()[0][::3]})
    assert (point.confirmed, len(table.versions())) == (4, 2)


async def test_a_delivery_that_was_never_forwarded_is_a_loss_though_later_deliveries_have_rows(table):
    await table.run(RESULTS[0])
    table.commit()
    table.sends_left = 1
    table.put(CLAIMING, key="a wrong key")
    with pytest.raises(CrashError):
        await table.run(RESULTS[1])
    with pytest.raises(NeedsOperatorError, match="lacks offsets 1 to 2"):
        await reopen(table, 3)


@pytest.mark.parametrize("metadata", ["reset by hand", "[]", '{"owner": "somebody"}'])
async def test_a_strangers_commit_metadata_skips_nothing(table, metadata):
    table.put(*RESULTS)
    table.committed = {0: (4, metadata)}
    await reopen(table, 0)
    assert len(table.versions()) == 4


@pytest.mark.parametrize(
    "header",
    [
        b"x",
        b"2",
        b"2:",
        b"\xff:claim:a",
        b"0:fact:a",
        b"1:claim",
        b"1:claim:",
        b"1:fact:a/b",
        b"1:what:a",
        b"1:claim:\n",
    ],
)
async def test_a_malformed_hop_header_is_ignored(table, header):
    hop = ("fiscalstream-hop", header)
    table.append(TOPICS.deliveries, 0, None, b"hello", [hop])
    table.append(TOPICS.deliveries, 0, key_for(one := RESULTS[0]).encode(), one.body, [*records.headers_of(one), hop])
    await table.run()
    assert (len(table.reasons()), list(table.versions())) == (1, ["shop/dce/7001/D0"])


async def test_a_hop_of_a_later_format_stops_the_worker(table):
    table.append(TOPICS.deliveries, 0, b"key", b"{}", [("fiscalstream-hop", b"4:new-kind:")])
    with pytest.raises(NeedsOperatorError, match=r"hop of format 4.*upgrade"):
        await table.run()


async def test_a_full_store_is_named(table):
    table.store[0]._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(sqlite3.Error) as raised:
        await table.run(*[result(1, "Negada", "dce", f"D{n}") for n in range(200)])
    assert f"store in {table.store.directory} is full" in str(disk_trouble(table.store.directory, raised.value))
