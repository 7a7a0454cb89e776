import os
import stat

import pytest

from fiscalstream.errors import BadRequestError, NeedsOperatorError
from fiscalstream.storage import Storage
from tests.backup.conftest import KEY


@pytest.fixture(params=["directory", pytest.param("bucket", marks=pytest.mark.slow)])
def url(request, tmp_path):
    return request.getfixturevalue("bucket") if request.param == "bucket" else (tmp_path / "não #1 100%" / "b").as_uri()


async def test_objects_are_put_got_replaced_and_listed(url):
    storage = Storage(url)
    assert (await storage.names("a"), await storage.get("a/2")) == ([], None)
    for name, content in [("a/2", b"old"), ("a/2", b"new"), ("a/1", b""), ("a/deeper/3", b"3"), ("ab/4", b"4")]:
        await storage.put(name, content)
    assert (await storage.names("a"), await storage.get("a/2"), await storage.get("a/1")) == (["1", "2"], b"new", b"")


async def test_a_file_is_private_and_is_synced_with_each_directory_that_leads_to_it(tmp_path, monkeypatch):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    await Storage((tmp_path / "new").as_uri()).put("a/b", b"x")
    made = [tmp_path / name for name in ("new", "new/a", "new/a/b")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in made] == [0o700, 0o700, 0o600]
    assert synced == {path.stat().st_ino for path in (tmp_path, *made)}


async def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    await (storage := Storage(tmp_path.as_uri())).put("a", b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(NeedsOperatorError, match="No space left"):
        await storage.put("a", b"new")
    assert (os.listdir(tmp_path), await storage.get("a")) == (["a"], b"old")


@pytest.mark.parametrize("url", ["backups", "file://backups", "file:backups", "s3://", "s3://k:hush@b/c", "ftp://[x"])
def test_an_unusable_url_is_refused_and_not_repeated(url):
    with pytest.raises(BadRequestError, match="file:///an/absolute/path or s3://bucket/path") as refusal:
        Storage(url)
    assert "hush" not in str(refusal.value)


async def test_a_missing_bucket_and_a_wrong_secret_get_one_line_with_no_key(bucket, monkeypatch):
    with pytest.raises(NeedsOperatorError, match="s3://nowhere cannot be used"):
        await Storage("s3://nowhere").names("a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
    with pytest.raises(NeedsOperatorError, match="AWS_SECRET_ACCESS_KEY") as refusal:
        await Storage(bucket).put("a", b"")
    assert not any(text in str(refusal.value) for text in ("\n", KEY, "wrong-secret"))
