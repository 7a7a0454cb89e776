import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from fiscalstream.delivery import Delivery
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.installation import Installation
from fiscalstream.settings import AppSettings
from ingress.binding import Binding
from ingress.disk_queue import DiskQueue
from ingress.quarantine import Attempt, Quarantine
from ingress.verify import Credentials
from streams.store import database
from streams.store.store import Store, mark_if_corrupt
from tests.support.build import delivery, result
from tests.support.table import TOPICS, Table

D1 = "shop/nfe/7001/D1"


@pytest.fixture
async def directory(tmp_path):
    table = Table(tmp_path, partitions=1)
    await table.run(result(1, "Negada"))
    table.store.close()
    return table.store.directory


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(statement)


def file_of(directory):
    (path,) = (directory / "store").glob("*.sqlite3")
    return path


def has_the_document(directory, installation="test"):
    with closing(Store(directory, Installation(installation, 1, TOPICS))) as store:
        return store[0].document(D1) is not None


def test_a_store_opens_again_with_its_rows(directory):
    assert has_the_document(directory)
    assert not (directory / "store.set-aside").exists()


def test_a_new_table_is_a_migration_in_place(directory, monkeypatch):
    script = "CREATE TABLE subjects AS SELECT DISTINCT subject FROM rows; CREATE INDEX by_name ON subjects (subject)"
    monkeypatch.setitem(database.MIGRATIONS, max(database.MIGRATIONS) + 1, script)
    assert has_the_document(directory)
    assert has_the_document(directory)  # a second run of the script would fail
    with closing(sqlite3.connect(file_of(directory))) as db:
        assert db.execute("SELECT * FROM subjects").fetchall() == [(D1,)]


def test_the_store_of_another_installation_is_never_used(directory):
    assert not has_the_document(directory, "another")
    assert (directory / "store.set-aside" / "partition-0.sqlite3").exists()


@pytest.mark.parametrize("statement", ["PRAGMA user_version = 99", "DROP TABLE installation"])
def test_a_store_of_a_later_or_unknown_layout_is_set_aside(directory, statement):
    execute(file_of(directory), statement)
    assert not has_the_document(directory)


def test_a_flipped_bit_in_a_row_is_noticed_and_marks_the_store_corrupt(directory):
    execute(file_of(directory), "UPDATE rows SET value = CAST(substr(value, 1, length(value) - 1) || 'x' AS BLOB)")
    with pytest.raises(zstandard.ZstdError) as raised:
        has_the_document(directory)
    mark_if_corrupt(directory, raised.value)
    assert not has_the_document(directory)


def test_a_full_disk_does_not_mark_the_store_corrupt(directory):
    with closing(sqlite3.connect(":memory:")) as full, pytest.raises(sqlite3.Error) as raised:
        full.executescript("PRAGMA max_page_count = 1; CREATE TABLE t (x)")
    mark_if_corrupt(directory, raised.value)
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
