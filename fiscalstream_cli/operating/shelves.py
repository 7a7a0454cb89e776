"""Opening the spool or the quarantine of an ingress, which may be running."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings
from ingress.service import open_quarantine, open_spool
from ingress.shelf import QUARANTINE, SPOOL, Shelf

_OPENERS: dict[str, Callable[[Settings, Path], Shelf]] = {SPOOL: open_spool, QUARANTINE: open_quarantine}


@contextmanager
def opened(settings: Settings, directory: Path, name: str) -> Iterator[Shelf]:
    """Never creates the file: a mistyped directory would then look like one that holds nothing."""
    try:
        (directory / name).stat()
    except (FileNotFoundError, NotADirectoryError):
        raise NeedsOperatorError(f"{directory} holds no {name}: give the --data-dir of an ingress") from None
    except OSError as error:
        raise NeedsOperatorError(f"{directory} cannot be read ({error.strerror}): run as the ingress's user") from None
    try:
        with closing(_OPENERS[name](settings, directory)) as shelf:
            yield shelf
    except sqlite3.Error as error:
        raise NeedsOperatorError(
            f"{directory} cannot be used ({error}): run as the ingress's user, or free or mend its disk"
        ) from None


def depth(shelf: Shelf) -> int:
    return sum(shelf.counts().values())


def deliveries(count: int) -> str:
    return f"{count:,} {'delivery' if count == 1 else 'deliveries'}"
