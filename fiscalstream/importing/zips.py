"""Opening a ZIP that may be damaged, or made to exhaust its reader. Nothing is ever unpacked under its own name."""

import io
import zipfile
import zlib
from typing import BinaryIO

from fiscalstream import limits
from fiscalstream.errors import BadRequestError

# What zipfile raises for a damaged ZIP. ValueError is for a name that is not UTF-8, or a negative offset.
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError)
_UNPACK = "unpack it, and import the folder"
_DIRECTORY_BYTES_PER_FILE = 256
_ENCRYPTED = 0x1


class Allowance:
    """How many bytes a ZIP, with all the ZIPs in it, may still unpack to."""

    def __init__(self, outermost: BinaryIO) -> None:
        by_ratio = max(outermost.seek(0, io.SEEK_END) * limits.ZIP_RATIO, limits.ZIP_BYTES_AT_ANY_RATIO)
        self._left = min(by_ratio, limits.ZIP_BYTES)
        self._limit = f"{limits.ZIP_RATIO} times its size" if self._left == by_ratio else f"{self._left >> 30} GiB"

    def take(self, size: int) -> None:
        if size > self._left:
            raise BadRequestError(f"unpacks to over {self._limit}: if you trust it, {_UNPACK}")
        self._left -= size


def open_zip(file: BinaryIO, depth: int, allowance: Allowance) -> zipfile.ZipFile:
    """Judges the ZIP by its directory, before any file is unpacked. The outermost has depth 1.

    Raises BadRequestError past a limit, and one of DAMAGE. zipfile never gives more of a file than the directory says.
    """
    if depth > limits.ZIP_NESTING:
        raise BadRequestError(f"is a ZIP inside {limits.ZIP_NESTING} others: {_UNPACK}")
    count, size = _count_and_size_of_directory(file)
    if count > limits.ZIP_FILES or size > limits.ZIP_FILES * _DIRECTORY_BYTES_PER_FILE:
        raise BadRequestError(f"holds over {limits.ZIP_FILES:,} files: split it, or {_UNPACK}")
    opened = zipfile.ZipFile(file)
    members = opened.infolist()
    if len(members) < count:  # zipfile says nothing when a damaged entry swallows those after it
        raise zipfile.BadZipFile
    if any(member.flag_bits & _ENCRYPTED for member in members):
        raise BadRequestError(f"has a password: {_UNPACK}")
    # zipfile lacks Deflate64, and unpacks bzip2 and LZMA with no bound on memory.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise BadRequestError(f"is compressed by another method than Deflate: {_UNPACK}")
    allowance.take(sum(member.file_size for member in members))
    return opened


def _count_and_size_of_directory(file: BinaryIO) -> tuple[int, int]:
    """ZipFile loads the whole directory at once, and has no public way to tell its size first."""
    end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
    if end is None:
        raise zipfile.BadZipFile
    return end[zipfile._ECD_ENTRIES_TOTAL], end[zipfile._ECD_SIZE]  # type: ignore[attr-defined]
