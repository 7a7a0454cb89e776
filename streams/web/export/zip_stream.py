"""A ZIP file that is sent while it is written. Until `finish` it lacks its index, and so does not open."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from datetime import datetime
from hashlib import file_digest
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import Any, BinaryIO, cast
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from fiscalstream.times import SAO_PAULO
from streams.web.export.spill import SpillList, chunks_of


class ZipStream:
    """Its last entry is `SHA256SUMS`, which lists all the others. Names must be unique and plain."""

    def __init__(self, directory: Path) -> None:
        self._unsent, self._sums = TemporaryFile(dir=directory), TemporaryFile(dir=directory)  # noqa: SIM115
        # Given no `seek`, ZipFile never goes back to bytes that have been sent.
        self._zip = ZipFile(cast(BinaryIO, SimpleNamespace(write=self._unsent.write, flush=self._unsent.flush)), "w")
        # ZipFile would keep half a kilobyte for each entry in memory, in this list and in `NameToInfo`.
        self._index = self._zip.filelist = cast(Any, SpillList(directory))
        self._now = datetime.now(SAO_PAULO).timetuple()[:6]

    async def add(self, files: Iterable[tuple[str, bytes, str]]) -> AsyncIterator[bytes]:
        """Takes each file's name, content and SHA-256, and gives the bytes to send."""

        def write() -> None:
            for name, content, sha256 in files:
                self._zip.writestr(self._entry(name), content, compresslevel=1)
                self._sums.write(f"{sha256}  {name}\n".encode())
            self._zip.NameToInfo.clear()

        await asyncio.to_thread(write)
        async for chunk in chunks_of(self._unsent):
            yield chunk
        self._unsent.seek(0)
        self._unsent.truncate()

    async def finish(self, name: str, last: BinaryIO) -> AsyncIterator[bytes]:
        """Adds one more file, which may be large, and ends the ZIP."""

        def write() -> None:
            last.seek(0)
            self._sums.write(f"{file_digest(cast(Any, last), 'sha256').hexdigest()}  {name}\n".encode())
            for entry, file in ((name, last), ("SHA256SUMS", self._sums)):
                file.seek(0)
                with self._zip.open(self._entry(entry), "w") as written:
                    copyfileobj(file, written)
            self._zip.close()

        await asyncio.to_thread(write)
        async for chunk in chunks_of(self._unsent):
            yield chunk

    def close(self) -> None:
        self._zip.fp = None  # or else an unfinished ZipFile would write its index when it is collected
        for file in (self._index, self._sums, self._unsent):
            file.close()

    def _entry(self, name: str) -> ZipInfo:
        """Even a PDF is deflated: Java cannot read a streamed entry that is not."""
        entry = ZipInfo(name, self._now)
        entry.compress_type, entry.external_attr = ZIP_DEFLATED, 0o100644 << 16
        return entry
