"""Temporary files, so that an export's memory does not grow with the month."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, Generic, TypeVar

from fiscalstream.settings import MIB

_T = TypeVar("_T")
_BATCH = 200


class SpillList(Generic[_T]):
    """A list on disk: append everything, and then read it. Its file has no name, so a crash leaves nothing behind."""

    def __init__(self, directory: Path) -> None:
        self._file = TemporaryFile(dir=directory)  # noqa: SIM115
        self._batches = 0
        self._newest: list[_T] = []

    def append(self, item: _T) -> None:
        self._newest.append(item)
        if len(self._newest) == _BATCH:
            pickle.dump(self._newest, self._file)
            self._batches, self._newest = self._batches + 1, []

    def __len__(self) -> int:
        return self._batches * _BATCH + len(self._newest)

    def __iter__(self) -> Iterator[_T]:
        """Raises ValueError once the list is closed, which stops a thread that works for a canceled request."""
        self._file.seek(0)
        for _ in range(self._batches):
            yield from pickle.load(self._file)
        yield from self._newest

    def close(self) -> None:
        self._file.close()


async def chunks_of(file: BinaryIO) -> AsyncIterator[bytes]:
    """From the file's start."""
    file.seek(0)
    while chunk := await asyncio.to_thread(file.read, MIB):
        yield chunk
