import sqlite3
from contextlib import closing

import pytest
import zstandard

from fiscalstream.errors import NeedsOperatorError
from ingress.shelf import Shelf
from streams.table import database
from streams.table.store import Store
from tests.support.build import delivery, result
from tests.support.table import Table

D1 = "shop/nfe/7001/D1"


@pytest.fixture
async def directory(tmp_path):
    table = Table(tmp_path)
    await table.run(result(1, "Negada"))
    table.store.close()
    return table.store.directory


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def has_the_document(directory, installation="test"):
    with closing(Store(directory, installation)) as store:
        return store.document(D1) is not None


def test_a_store_opens_again_with_its_rows(directory):
    assert has_the_document(directory)
    assert not (directory / "store.set-aside").exists()


def test_the_store_of_another_installation_is_never_used(directory):
    assert not has_the_document(directory, "another")
    assert (directory / "store.set-aside" / "table.sqlite3").exists()


@pytest.mark.parametrize("statement", ["PRAGMA user_version = 99", "DROP TABLE installation"])
def test_a_store_of_another_layout_is_set_aside(directory, statement):
    execute(database.path_in(directory), statement)
    assert not has_the_document(directory)


def test_a_flipped_bit_in_a_row_is_noticed_and_condemns_the_store(directory):
    execute(
        database.path_in(directory), "UPDATE rows SET value = CAST(substr(value, 1, length(value) - 1) || 'x' AS BLOB)"
    )
    with pytest.raises(zstandard.ZstdError) as raised:
        has_the_document(directory)
    database.condemn_if_damaged(directory, raised.value)
    assert not has_the_document(directory)


def test_a_full_disk_does_not_condemn_the_store(directory):
    with closing(sqlite3.connect(":memory:")) as full, pytest.raises(sqlite3.Error) as raised:
        full.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
    database.condemn_if_damaged(directory, raised.value)
    assert has_the_document(directory)


def test_a_spool_of_a_later_format_or_a_damaged_one_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "spool.sqlite3"
    with closing(Shelf(path, 1)) as spool:
        spool.put([(delivery(b"kept"), "")])
    execute(path, "PRAGMA user_version = 2")
    for said, content in (("has format 2", path.read_bytes()), ("keep it", b"not a database" * 99)):
        path.write_bytes(content)
        with pytest.raises(NeedsOperatorError, match=said):
            Shelf(path, 1)
        assert path.read_bytes() == content
