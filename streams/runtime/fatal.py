"""Bad I/O is an exit: at once and without a commit, for a supervisor to restart the worker."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from aiokafka import errors

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.logs import describe, log
from streams.store.database import disk_trouble
from streams.store.store import mark_if_corrupt


def die(error: BaseException, status: int = 1) -> NoReturn:
    """An orderly stop would run Faust's last commit, and could wait for the very thing that failed."""
    try:
        log.error(f"The worker stops: {describe(error)}")
    finally:
        os._exit(status)


def die_after(seconds: float, why: Exception) -> None:
    """Bounds a stop, whatever holds it up. It works even if the event loop is blocked."""
    timer = threading.Timer(seconds, die, (why, 0))
    timer.daemon = True
    timer.start()


@contextmanager
def exit_on_error(directory: Path) -> Iterator[None]:
    """For work on the store in `directory`. Faust would log the error and carry on without the data."""
    try:
        yield
    except Exception as error:
        with suppress(OSError):
            mark_if_corrupt(directory, error)
        die(disk_trouble(directory, error) or error)


@contextmanager
def refusing_if_forbidden() -> Iterator[None]:
    """Trying again helps with most of Kafka's errors, but not with a missing ACL."""
    try:
        yield
    except (errors.GroupAuthorizationFailedError, errors.TopicAuthorizationFailedError) as error:
        raise NeedsOperatorError(
            f"Kafka does not allow us this ({error}): `fiscalstream topics` prints the ACLs"
        ) from None
