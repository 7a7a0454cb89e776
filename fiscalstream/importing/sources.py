"""From the paths that a user gives to single files, through folders and ZIPs."""

import hashlib
import io
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any, BinaryIO, NamedTuple, cast
from zipfile import ZipFile, ZipInfo

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.importing import formats, zips
from fiscalstream.importing.formats import HEAD_BYTES, Format

STDIN = "-"
STDIN_NAME = "standard input"
_IN_MEMORY_BYTES = 8 * 1024 * 1024


class File(NamedTuple):
    name: str
    """Its path. Within a ZIP, the path goes on as if the ZIP were a folder."""
    format: Format
    head: bytes
    content: BinaryIO
    """From its start. It is open until the next file is asked for, and may be empty if we do not read the format."""
    is_named: bool
    """Whether the user gave this very path, rather than a folder or a ZIP that holds it."""


class Unreadable(NamedTuple):
    """A file or a folder that may hold documents which were not imported."""

    name: str
    fault: str

    def __str__(self) -> str:
        return f"{self.name} {self.fault}"

    @classmethod
    def of(cls, name: str, error: OSError) -> "Unreadable":
        return cls(name, f"cannot be read ({error.strerror})")


class Inventory(NamedTuple):
    total_bytes: int | None
    """On disk. None if a pipe is among the paths."""
    fingerprint: str
    """The same for as long as the same files are unchanged. Random for a pipe."""


class Sources:
    """Iterates over the files in a stable order, holding one at a time."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._finished_bytes = 0
        self._current: BinaryIO | None = None

    def inventory(self) -> Inventory:
        """Looks at every file on disk, and opens none."""
        digest, total, has_pipe = hashlib.sha256(), 0, False
        for path in _on_disk([path if path == STDIN else os.path.realpath(path) for path in self._paths]):
            if isinstance(path, str):
                with suppress(OSError):  # it is reported when its turn comes
                    status = os.stat(sys.stdin.fileno() if path == STDIN else path)
                    digest.update(repr((path, status.st_size, status.st_mtime_ns)).encode())
                    total += status.st_size
                    has_pipe |= not stat.S_ISREG(status.st_mode)
        return Inventory(None, secrets.token_hex()) if has_pipe else Inventory(total, digest.hexdigest())

    def bytes_read(self) -> int:
        return self._finished_bytes + (self._current.tell() if self._current else 0)

    def __iter__(self) -> Iterator[File | Unreadable]:
        named = set(self._paths)
        for path in _on_disk(self._paths):
            if isinstance(path, Unreadable):
                yield path
                continue
            name = STDIN_NAME if path == STDIN else path
            try:
                with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as file:
                    self._current = file if file.seekable() else None
                    yield from _files_of(name, file, is_named=path in named)
                    self._finished_bytes += os.fstat(file.fileno()).st_size
            except OSError as error:
                yield Unreadable.of(name, error)
            finally:
                self._current = None


def _on_disk(paths: Sequence[str]) -> Iterator[str | Unreadable]:
    """Follows links, and enters no folder twice."""
    entered: set[str] = set()
    waiting = list(reversed(paths))
    while waiting:
        path = waiting.pop()
        if path == STDIN or not os.path.isdir(path):
            yield path
        elif (real := os.path.realpath(path)) not in entered:
            entered.add(real)
            try:
                with os.scandir(path) as entries:
                    # Opening a named pipe would wait for ever.
                    found = [one.path for one in entries if one.is_file() or one.is_dir() or _is_broken_link(one)]
                waiting += sorted(found, reverse=True)
            except OSError as error:
                yield Unreadable.of(path, error)


def _is_broken_link(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not os.path.exists(entry)


def _files_of(name: str, file: BinaryIO, *, is_named: bool) -> Iterator[File | Unreadable]:
    head = file.read(HEAD_BYTES)
    format = formats.format_of(name, head)
    if file.seekable():
        file.seek(-len(head), io.SEEK_CUR)
    else:
        file = io.BufferedReader(_Rewound(head, file))
    if format is not formats.ZIP:
        yield File(name, format, head, file, is_named)
    elif file.seekable():
        yield from _members(name, file, 1, zips.Allowance(file))
    else:
        with _copy_of(file) as copy:
            yield from _members(name, copy, 1, zips.Allowance(copy))


def _members(name: str, file: BinaryIO, depth: int, allowance: zips.Allowance) -> Iterator[File | Unreadable]:
    try:
        opened = zips.open_zip(file, depth, allowance)
    except BadRequestError as error:
        yield Unreadable(name, str(error))
        return
    except zips.DAMAGE:
        yield Unreadable(name, "is a damaged ZIP, or one part of several: copy it again, or unpack it")
        return
    for member in opened.infolist():
        if member.filename.endswith("/") and not member.file_size:
            continue
        path = f"{name}/{member.filename}"
        try:
            unpacked = _unpack(path, opened, member)
        except zips.DAMAGE:
            yield Unreadable(path, "is damaged in its ZIP: copy the ZIP again")
        except OSError as error:
            yield Unreadable.of(path, error)
        else:
            with unpacked.content:
                if unpacked.format is formats.ZIP:
                    yield from _members(path, unpacked.content, depth + 1, allowance)
                else:
                    yield unpacked


def _unpack(path: str, opened: ZipFile, member: ZipInfo) -> File:
    """Whole, since only the checksum at its end shows whether its first line can be trusted."""
    with opened.open(member) as packed:
        head = packed.read(HEAD_BYTES)
        format = formats.format_of(path, head)
        content: BinaryIO = io.BytesIO()
        if format is formats.XML:  # enough to refuse one that is too large
            content = io.BytesIO(head + packed.read(limits.IMPORTED_XML_BYTES))
        elif format in (formats.JSON, formats.ZIP):
            content = _copy_of(packed, head)
        return File(path, format, head, content, is_named=False)


def _copy_of(file: IO[bytes], head: bytes = b"") -> BinaryIO:
    """In memory, or in a temporary file that has no name."""
    copy = SpooledTemporaryFile(_IN_MEMORY_BYTES)  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(file, copy)
    copy.seek(0)
    return cast(BinaryIO, copy)


class _Rewound(io.RawIOBase):
    """A pipe whose first bytes were read already, from its start."""

    def __init__(self, head: bytes, rest: BinaryIO) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or cast(io.BufferedReader, self._rest).readinto1(buffer)
