"""Objects under a URL: a directory (`file://`) or a bucket (`s3://`)."""

import asyncio
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import LocalStore, S3Store

from fiscalstream.errors import BadRequestError, NeedsOperatorError

_UNFINISHED = ".unfinished-"  # begins the name of a file that is being written
_FILES_PER_THREAD = 200
_REQUESTS = 32  # to a bucket at once, by the methods that take a batch


class Storage:
    """Names are paths such as `segments/ab12`. A method that fails raises NeedsOperatorError.

    A bucket's keys, region and endpoint come from the usual AWS_* variables.
    """

    def __init__(self, url: str) -> None:
        self.url = url
        self._directory = _directory_of(url)
        self._requests = asyncio.Semaphore(_REQUESTS)
        with self._explained():
            self._store = LocalStore() if self._directory else S3Store.from_url(url)

    async def put(self, name: str, content: bytes) -> None:
        """On return the object outlasts a power cut. A reader sees all of it, or what was there before."""
        with self._explained():
            if self._directory:
                await asyncio.to_thread(_write_files, [(f"{self._directory}/{name}", content)], may_replace=True)
            else:
                await self._store.put_async(name, content, use_multipart=False)

    async def get(self, name: str) -> bytes | None:
        """None if there is no such object."""
        with self._explained():
            try:
                return bytes(await (await self._store.get_async(self._path(name))).bytes_async())
            except FileNotFoundError:
                return None

    async def create_all(self, objects: Mapping[str, bytes]) -> None:
        """Like `put` for each, but an object that exists is left as it is."""

        async def create(name: str, content: bytes) -> None:
            async with self._requests:
                with suppress(AlreadyExistsError):
                    await self._store.put_async(name, content, mode="create", use_multipart=False)

        with self._explained():
            if self._directory:
                files = [(f"{self._directory}/{name}", content) for name, content in objects.items()]
                shares = (files[n : n + _FILES_PER_THREAD] for n in range(0, len(files), _FILES_PER_THREAD))
                await asyncio.gather(*(asyncio.to_thread(_write_files, share, may_replace=False) for share in shares))
            else:
                await asyncio.gather(*(create(name, content) for name, content in objects.items()))

    async def get_all(self, names: Sequence[str]) -> list[bytes | None]:
        async def get(name: str) -> bytes | None:
            async with self._requests:
                return await self.get(name)

        if not self._directory:
            return await asyncio.gather(*map(get, names))
        with self._explained():
            return await asyncio.to_thread(lambda: [_read_file(f"{self._directory}/{name}") for name in names])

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


def _read_file(path: str) -> bytes | None:
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return file.read()
    return None


def _write_files(files: Sequence[tuple[str, bytes]], *, may_replace: bool) -> None:
    """obstore would not sync a file, and would let every user of the machine read it.

    Each step is done for all files before the next, which halves the cost of syncing.
    """
    directories = {os.path.dirname(path) for path, _ in files}  # those that exist too: their writer may not have synced
    for directory in directories:
        _make_directory(Path(directory))
    unfinished: dict[str, str] = {}
    prefix = _UNFINISHED + secrets.token_hex(8)
    try:
        for path, content in files:
            if may_replace or not os.path.exists(path):
                name = f"{os.path.dirname(path)}/{prefix}-{len(unfinished)}"
                unfinished[name] = path
                with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                    file.write(content)
        for name in unfinished:
            _sync(name)
        for name, path in unfinished.items():
            os.replace(name, path)
    except OSError:
        for name in unfinished:
            Path(name).unlink(missing_ok=True)
        raise
    for directory in directories:
        _sync(directory)


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        _make_directory(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        _sync(path.parent)


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
