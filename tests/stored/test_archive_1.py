"""The files of an archive of format 1 are found by their kind, owner and hash."""

import json
import shutil
from pathlib import Path
from typing import get_args

from fiscalstream.archive.storage import Archive, FileKind, StoredFile

SAMPLE = Path(__file__).parent / "archive-1"


async def test_every_file_is_found_whole(tmp_path):
    shutil.unpack_archive(SAMPLE / "archive.zip", tmp_path)
    files = [StoredFile(**file) for file in json.loads((SAMPLE / "files.json").read_text())]
    assert {file.kind for file in files} == set(get_args(FileKind))
    assert {type(content) for content in await Archive(tmp_path.as_uri()).get_all(files)} == {bytes}
