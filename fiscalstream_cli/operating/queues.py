"""Opening the spool or the quarantine of an ingress, which may be running."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TypeVar

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings
from fiscalstream_cli.output import counted
from ingress.disk_queue import QUARANTINE, SPOOL, DiskQueue
from ingress.quarantine import Quarantine
from ingress.service import open_quarantine, open_spool

Queue = TypeVar("Queue", bound=DiskQueue)


def spool_in(settings: Settings, directory: Path) -> AbstractContextManager[DiskQueue]:
    return _opened(directory, SPOOL, lambda: open_spool(settings, directory))


def quarantine_in(settings: Settings, directory: Path) -> AbstractContextManager[Quarantine]:
    return _opened(directory, QUARANTINE, lambda: open_quarantine(settings, directory))


@contextmanager
def _opened(directory: Path, name: str, opener: Callable[[], Queue]) -> Iterator[Queue]:
    """Never creates the file: a mistyped directory would then look like one that holds nothing."""
    try:
        (directory / name).stat()
    except (FileNotFoundError, NotADirectoryError):
        raise NeedsOperatorError(f"{directory} holds no {name}: give the --data-dir of an ingress") from None
    except OSError as error:
        raise NeedsOperatorError(f"{directory} cannot be read ({error.strerror}): run as the ingress's user") from None
    try:
        with closing(opener()) as queue:
            yield queue
    except sqlite3.Error as error:
        raise NeedsOperatorError(
            f"{directory} cannot be used ({error}): run as the ingress's user, or free or fix its disk"
        ) from None


def deliveries(count: int) -> str:
    return counted(count, "delivery", "deliveries")
