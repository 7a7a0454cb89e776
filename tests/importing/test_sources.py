import gzip
import io
import os
import random
import struct
import tarfile
import threading
import zipfile

import pytest

from fiscalstream import limits
from fiscalstream.importing.formats import HEAD_BYTES, format_of
from fiscalstream.importing.sources import Sources, Unreadable

XML = b"<?xml version='1.0'?><a/>"


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def tarred():
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.xml"))
    return packed.getvalue()


def walk(*paths):
    """Each file's content, or its fault."""
    return {
        found.name: found.fault if isinstance(found, Unreadable) else found.content.read() for found in Sources(paths)
    }


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("nota.txt", b"\xef\xbb\xbf\r\n" + XML, "XML"),
        ("nota", XML.decode().encode("utf-16"), "XML"),
        ("nota.XML", b"\0" * 100, "XML"),
        ("-", b'oops\n{"tipo": 1}', "JSON"),
        ("-", b"\n[\n  {", "JSON"),
        ("a.jsonl", b"oops", "JSON"),
        ("a.json", '{"tipo": 1}'.encode("utf-16"), "JSON in UTF-16"),
        ("a.jsonl", b"chave;status;total\r\n1;Autorizada;1,50\r\n", "CSV"),
        ("a.csv", b"Notas de dezembro\n", "CSV"),
        ("a.xml", zipped({}), "ZIP"),
        ("a.xlsx", zipped({"a": ""}), "spreadsheet"),
        ("a.zip", b"Rar!\x1a\x07\x01\0", "RAR"),
        ("a.jsonl.gz", gzip.compress(b"{}"), "gzip"),
        ("a", tarred(), "tar"),
        ("a.xml", b"%PDF-1.4", "PDF"),
        ("._a.xml", b"\0\x05\x16\x07\0\x02", "macOS metadata"),
        ("desktop.ini", "[.ShellClassInfo]\r\n".encode("utf-16"), "text"),
        ("leia-me.txt", b"Bom dia, Ana,\nseguem as notas.", "text"),
        ("a.png", b"\x89PNG\r\n\x1a\n\0\0", "unknown binary"),
        ("a.xml", b" \n", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_is_told_by_content_before_name(name, content, format):
    assert format_of(name, content[:HEAD_BYTES]).name == format


def test_folders_links_and_nested_zips_give_each_file_once(tmp_path):
    (tmp_path / "in/deep").mkdir(parents=True)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/c.xml").write_bytes(XML)
    (tmp_path / "in/deep/a.zip").write_bytes(zipped({"dir/": "", "../ação.xml": XML, "b.zip": zipped({"b.xml": XML})}))
    for name, target in {"loop": ".", "linked": "../elsewhere", "broken": "nowhere"}.items():
        (tmp_path / "in" / name).symlink_to(target)
    os.mkfifo("in/pipe")
    assert walk("in", "missing") == {
        "in/broken": "cannot be read (No such file or directory)",
        "in/deep/a.zip/../ação.xml": XML,
        "in/deep/a.zip/b.zip/b.xml": XML,
        "in/linked/c.xml": XML,
        "missing": "cannot be read (No such file or directory)",
    }
    sources = Sources(["in"])
    assert len(list(sources)) == 4
    assert sources.bytes_read() == sources.inventory().total_bytes == len(XML) + os.path.getsize("in/deep/a.zip")


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_pipe_is_read_from_its_start(tmp_path, is_zipped):
    lines = b'{"a": 1}\n' * 2000
    os.mkfifo("pipe")
    threading.Thread(
        target=(tmp_path / "pipe").write_bytes, args=[zipped({"a": lines}) if is_zipped else lines]
    ).start()
    assert list(walk("pipe").values()) == [lines]


def nested(depth):
    return zipped({"in.zip": nested(depth - 1)}) if depth else XML


def with_password():
    packed = bytearray(zipped({"a.xml": XML, "b.xml": XML}))
    packed[packed.index(b"PK\x01\x02") + 8] |= 1
    return packed


@pytest.mark.parametrize(
    ("make", "fault"),
    [
        (lambda: nested(limits.ZIP_NESTING + 1), "is a ZIP inside 4 others"),
        (lambda: zipped({"a.xml": bytes(limits.ZIP_BYTES_AT_ANY_RATIO + 1)}), "unpacks to over 200 times its size"),
        (lambda: zipped({"a.xml": XML})[:-10], "is a damaged ZIP"),
        (lambda: zipped({"a.xml": XML}, zipfile.ZIP_BZIP2), "another method than Deflate"),
        (with_password, "has a password"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_zip_that_cannot_be_read_gets_one_message(tmp_path, make, fault):
    (tmp_path / "a.zip").write_bytes(make())
    (message,) = walk("a.zip").values()
    assert fault in message


def test_limits_count_for_all_the_zips_within_one_together(tmp_path, monkeypatch):
    inner = zipped({"a.xml": XML.ljust(4000)})
    (tmp_path / "a.zip").write_bytes(zipped({"1.zip": inner, "2.zip": inner, "3.zip": inner, "4": nested(3)}))
    monkeypatch.setattr(limits, "ZIP_BYTES", 10_000)
    first, second, third, deepest = walk("a.zip").values()
    assert (len(first), len(second), deepest) == (4000, 4000, XML)
    assert third.startswith("unpacks to over")
    monkeypatch.setattr(limits, "ZIP_FILES", 3)
    assert walk("a.zip")["a.zip"].startswith("holds over 3 files")


def test_a_file_that_is_larger_than_its_zip_says_or_has_a_changed_byte_is_named(tmp_path):
    packed = bytearray(zipped({"a.xml": XML * 100, "b.jsonl": '{"n": 1}', "c.xml": XML}, zipfile.ZIP_STORED))
    struct.pack_into("<I", packed, packed.index(b"PK\x01\x02") + 24, 10)
    (tmp_path / "a.zip").write_bytes(packed.replace(b'"n": 1', b'"n": 2'))
    damaged = "is damaged in its ZIP: copy the ZIP again"
    assert list(walk("a.zip").values()) == [damaged, damaged, XML]


def test_no_damage_to_a_zip_crashes_or_gives_other_bytes(tmp_path):
    whole, chance = zipped({"a.xml": XML, "b.zip": zipped({"é.xml": XML})}), random.Random(1)
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[chance.randrange(4, len(whole))] = chance.randrange(256)
        (tmp_path / "a.zip").write_bytes(damaged)
        found = list(walk("a.zip").values())
        assert found == [XML, XML] or {type(one) for one in found if one != XML} == {str}
