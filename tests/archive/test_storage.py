import os
import stat

import pytest

from fiscalstream import simulator
from fiscalstream.archive.storage import Archive, DamagedFileError, StoredFile
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings
from tests.backup.conftest import bucket, minio  # noqa: F401

KEY = simulator.make_key("nfe", 1)


@pytest.fixture(params=["directory", pytest.param("bucket", marks=pytest.mark.slow)])
def archive(request, tmp_path):
    return Archive(request.getfixturevalue("bucket") if request.param == "bucket" else (tmp_path / "não 1%").as_uri())


async def test_every_distinct_file_of_a_key_is_kept_and_comes_back_as_it_was(archive):
    contents = [b"\xef\xbb\xbf<a>\r\n%d</a>" % n for n in range(210)]
    files = await archive.put_all(("xml", KEY, content) for content in contents + contents[:5])
    await archive.prepare()
    await archive.prepare()
    assert await archive.get_all([*files[:210], StoredFile.of("pdf", KEY, contents[0])]) == [*contents, None]
    assert len(await archive.storage.names(f"{KEY[6:20]}/2026-12")) == 210


async def test_a_damaged_file_is_neither_served_nor_overwritten(archive):
    file = await archive.put("xml", KEY, b"good")
    await archive.storage.put(file.name, b"gooD")
    assert await archive.put("xml", KEY, b"good") == file
    assert await archive.storage.get(file.name) == b"gooD"
    with pytest.raises(DamagedFileError, match=KEY):
        await archive.get(file)


async def test_files_are_private_and_synced_with_their_directories(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    await Archive((tmp_path / "new").as_uri()).put_all([("pdf", KEY, b"a"), ("set-aside", KEY, b"b")])
    made = list(tmp_path.rglob("*"))
    assert sorted(stat.S_IMODE(path.stat().st_mode) for path in made) == [0o600] * 2 + [0o700] * 4
    assert synced == {path.stat().st_ino for path in (tmp_path, *made)}


async def test_no_name_leads_out_of_the_archive(tmp_path):
    with pytest.raises(ValueError, match="letters and digits"):
        await Archive(tmp_path.as_uri()).get(StoredFile("void", "..", "a"))


def test_the_setting_that_is_missing_is_named():
    with pytest.raises(NeedsOperatorError, match="FISCALSTREAM_ARCHIVE_URL is not set"):
        Archive.of(Settings())
