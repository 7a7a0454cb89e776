import pytest

from fiscalstream_cli.commands import services
from tests.kafka.tools import cli


@pytest.mark.parametrize("service", ["ingress", "worker"])
async def test_an_old_sqlite_is_named_at_start(monkeypatch, service):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr("sqlite3.sqlite_version", "3.31.1")
    assert "has SQLite 3.31.1, and 3.32 or later is needed" in (await cli({}, service)).err


async def test_a_missing_extension_is_named_at_start(monkeypatch):
    monkeypatch.setitem(services._STORE_NEEDS, "FTS5", "CREATE VIRTUAL TABLE t USING absent (terms)")
    assert "without its FTS5 extension" in (await cli({}, "worker")).err
