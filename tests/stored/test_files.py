import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import AppSettings
from ingress.binding import Binding
from ingress.disk_queue import DiskQueue
from ingress.quarantine import Attempt, Quarantine
from ingress.verify import Credentials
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
    with closing(DiskQueue(path, 1)) as spool:
        spool.put([(delivery(b"kept"), "")])
    execute(path, "PRAGMA user_version = 2")
    for said, content in (("has format 2", path.read_bytes()), ("keep it", b"not a database" * 99)):
        path.write_bytes(content)
        with pytest.raises(NeedsOperatorError, match=said):
            DiskQueue(path, 1)
        assert path.read_bytes() == content


def unpack(sample, directory):
    with zipfile.ZipFile(Path(__file__).parent / sample) as archive:
        archive.extractall(directory)


def test_a_quarantine_of_format_1_is_migrated_whole_and_knows_its_repeats(tmp_path):
    unpack("format-1/installation.zip", tmp_path)
    with closing(sqlite3.connect(path := tmp_path / "ingress" / "quarantine.sqlite3")) as db:
        ((number, note, *fields),) = db.execute("SELECT * FROM held")
    for _ in range(2):
        with closing(Quarantine(path, 1)) as quarantine:
            assert quarantine.add([Attempt(Delivery(*fields)._replace(timestamp="1"), "late", False)]) == ["kept"]
            assert quarantine.oldest() == [(number, note, Delivery(*fields))]


def test_a_quarantine_of_format_2_and_its_directory_s_installation_open_whole(tmp_path):
    unpack("ingress-2/directory.zip", tmp_path)
    apps = {"shop": Credentials(AppSettings(secret="secret"))}
    with closing(Quarantine(tmp_path / "quarantine.sqlite3", 1)) as quarantine:
        attempts = [quarantine.best_attempt(entry, apps) for entry in quarantine.oldest()]
    assert [(one.delivery.body, one.note, one.is_signed) for one in attempts] == [
        (b"one", "late", True),
        (b"two", "on_time_wrong_token", True),
    ]
    assert str(Binding(tmp_path).read()) == "fiscalstream (installation sample)"
