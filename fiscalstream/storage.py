"""Objects under a URL: a directory (`file://`) or a bucket (`s3://`)."""

import asyncio
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store

from fiscalstream.errors import BadRequestError, NeedsOperatorError

_UNFINISHED = ".unfinished-"  # begins the name of a file that is being written


class Storage:
    """Names are paths such as `segments/ab12`. A method that fails raises NeedsOperatorError.

    A bucket's keys, region and endpoint come from the usual AWS_* variables.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._directory = _directory_of(url)
        with self._explained():
            self._store = LocalStore() if self._directory else S3Store.from_url(url)

    async def put(self, name: str, content: bytes) -> None:
        """On return the object outlasts a power cut. A reader sees all of it, or what was there before."""
        with self._explained():
            if self._directory:
                await asyncio.to_thread(_write_file, self._directory / name, content)
            else:
                await self._store.put_async(name, content, use_multipart=False)

    async def get(self, name: str) -> bytes | None:
        """None if there is no such object."""
        with self._explained():
            try:
                return bytes(await (await self._store.get_async(self._path(name))).bytes_async())
            except FileNotFoundError:
                return None

    async def names(self, folder: str) -> list[str]:
        """Of the objects directly in a folder, sorted and without the folder."""
        with self._explained():
            listed = await self._store.list_with_delimiter_async(self._path(folder))
        names = (found["path"].rpartition("/")[2] for found in listed["objects"])
        return sorted(name for name in names if not name.startswith(_UNFINISHED))

    def _path(self, name: str) -> str:
        return str(self._directory / name) if self._directory else name

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            if self._directory:
                fix = "check the path, its permissions and its free space"
            elif isinstance(error, PermissionDeniedError | UnauthenticatedError):
                fix = "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"
            else:
                fix = "check the bucket's name and the AWS_* variables"
            # A server's own answer follows as XML, and may repeat our key.
            cause = str(error).partition("\n")[0].partition("<")[0].rstrip(": ")
            raise NeedsOperatorError(f"{self.url} cannot be used ({cause}): {fix}") from None


def _directory_of(url: str) -> Path | None:
    """None for a bucket. The refusal does not repeat the URL, which may hold a secret."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if not (parts.query or parts.fragment or "@" in parts.netloc or ":" in parts.netloc):
        if parts.scheme == "file" and not parts.netloc and parts.path.startswith("/"):
            return Path(unquote(parts.path)).resolve()
        if parts.scheme == "s3" and parts.netloc:
            return None
    raise BadRequestError("the URL cannot be used: write file:///an/absolute/path or s3://bucket/path")


def _write_file(path: Path, content: bytes) -> None:
    """obstore would not sync the file, and would let every user of the machine read it."""
    _make_directory(path.parent)
    descriptor, unfinished = tempfile.mkstemp(prefix=_UNFINISHED, dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(unfinished, path)
    except OSError:
        os.unlink(unfinished)
        raise
    _sync(path.parent)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync(path.parent)


def _sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
