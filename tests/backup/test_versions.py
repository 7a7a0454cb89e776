"""The version step, with lists in place of topics."""

import time
from datetime import UTC, datetime

import orjson
import pytest

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.filters import DocumentFilters
from fiscalstream.kafka.version_steps import VersionStep, next_step
from tests.support.build import key, result
from tests.support.table import TOPICS, Table

FLOOR = 70_000_000


def dce(event_id, status, name="D1"):
    return result(event_id, status, "dce", name, ChaveAcesso=key(int(name[1:]), "dce"))


def step(table, floor=FLOOR):
    offsets = [table.committed.get(n, (0,))[0] for n in table.partitions]
    steps = (*table.installation.steps, VersionStep(str(floor), 0, floor, offsets))
    table.installation = table.installation._replace(steps=steps)
    table.start()


def published(table):
    changes = [orjson.loads(value)["data"] for value in dict.fromkeys(r.value for r in table.read(TOPICS.status))]
    return [(c["document"]["id"], c["document"]["version"], c["document"]["status"]) for c in changes], changes


async def test_every_new_row_is_above_the_step_and_every_old_one_keeps_its_bytes(tmp_path):
    table = Table(tmp_path, partitions=1)
    await table.run(dce(1, "Negada"))
    table.commit()
    await table.run(dce(2, "Autorizada"))  # it has its row, and is replayed
    table.put(dce(3, "Cancelada"))  # it is in the backup, with no row yet
    step(table)
    await table.run(dce(4, "Autorizada", "D2"), dce(5, "Cancelada", "D2"))
    assert published(table)[0] == [
        ("D1", 1, "rejected"),
        ("D1", 2, "authorized"),
        ("D1", FLOOR + 1, "canceled"),
        ("D2", FLOOR + 1, "authorized"),
        ("D2", FLOOR + 2, "canceled"),
    ]
    for _ in ("the owner", "a worker that has restored"):
        listed = await table.listed("documents", DocumentFilters)
        assert sorted((one["id"], one["version"]) for one in listed) == [("D1", FLOOR + 1), ("D2", FLOOR + 2)]
        table.start()


async def test_a_document_is_published_once_more_even_if_its_next_event_changes_nothing(tmp_path):
    table = Table(tmp_path, partitions=1)
    await table.run(dce(1, "Cancelada"))
    step(table)
    await table.run(dce(1, "Cancelada"))
    assert len(published(table)[0]) == 1
    await table.run(dce(2, "Cancelada"), dce(3, "Cancelada"))
    versions, changes = published(table)
    assert (versions[1:], changes[-1]["changed"]) == ([("D1", FLOOR + 1, "canceled")], [])


async def test_rows_that_are_rebuilt_after_two_restores_get_the_same_versions(tmp_path):
    table = Table(tmp_path, partitions=1)
    for number, status in enumerate(["Negada", "Autorizada", "Cancelada"]):
        if number:
            step(table, FLOOR * number)
        await table.run(dce(number + 1, status))
        table.commit()
    before = published(table)
    assert [version for _, version, _ in before[0]] == [1, FLOOR + 1, 2 * FLOOR + 1]
    table.logs[TOPICS.rows, 0], table.logs[TOPICS.status, 0], table.committed = [], [], {}
    table.start()
    await table.run()
    assert published(table) == before


def test_the_floor_follows_the_clock_fits_32_bits_for_decades_and_never_goes_back(monkeypatch):
    def at(year, earlier=(), above=0):
        monkeypatch.setattr(time, "time", datetime(year, 1, 1, tzinfo=UTC).timestamp)
        return next_step(earlier, "id", [], above)

    assert 1_000_000 < at(2026).floor < at(2027).floor < at(2092).floor < 2**31 - 1_000_000
    assert at(2026, [at(2027)], above=FLOOR).floor == FLOOR
    for year, earlier in [(1970, []), (2026, [at(2027)]), (2100, [])]:
        with pytest.raises(NeedsOperatorError, match="clock"):
            at(year, earlier)
