"""Structured logs on standard error: readable on a terminal, JSON otherwise."""

import logging
import os
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from fiscalstream.errors import FiscalstreamError

# These print whole records, headers or requests with their errors. We report what matters of them ourselves.
# Faust's services log under the module of their class, which for those that we subclass is ours.
_SILENCED = ("faust", "mode", "streams.runtime", "aiokafka", "aiohttp", "asyncio", "filelock", "jgo")

log: structlog.stdlib.BoundLogger = structlog.get_logger()


class _Stderr:
    """A full disk or a closed pipe loses the line, and not the request or the process that logs it."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    debug = info = warning = error = write


def configure(level: str) -> None:
    renderer: Processor = structlog.processors.JSONRenderer()
    stamp = structlog.processors.TimeStamper("iso")
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=0, sort_keys=False)
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
    structlog.configure(
        processors=[structlog.processors.add_log_level, stamp, _without_error_text, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
    for name in _SILENCED:
        library = logging.getLogger(name)
        library.propagate, library.handlers = False, [logging.NullHandler()]
        library.setLevel(logging.CRITICAL + 1)
    server = logging.getLogger("aiohttp.server")
    server.handlers = [_FailedRequests()]
    server.setLevel(logging.ERROR)


def describe(error: BaseException) -> str:
    """An error's type and where it was raised. Foreign errors' text may quote a payload, so it is left out."""
    if isinstance(error, FiscalstreamError):
        return str(error)
    name = getattr(error, "sqlite_errorname", None) or getattr(error, "strerror", None)
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return type(error).__name__ + (f" ({name})" if name else "") + (f" at {places}" if places else "")


def _without_error_text(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    if isinstance(error := event.get("error"), BaseException):
        event["error"] = describe(error)
    return event


class RateLimitedLog:
    """Logs each distinct warning at most once in `seconds`, with how often it has happened since."""

    def __init__(self, seconds: float = 30) -> None:
        self._seconds = seconds
        self._due: dict[tuple[str, str], float] = {}
        self._counts: Counter[tuple[str, str]] = Counter()

    def warn(self, message: str, *, app: str = "", **details: object) -> None:
        """`message` and `app` must come from a bounded set."""
        name, now = (message, app), time.monotonic()
        self._counts[name] += 1
        if now >= self._due.get(name, 0):
            self._due[name] = now + self._seconds
            log.warning(message, **({"app": app} if app else {}), **details, times=self._counts.pop(name))


class _FailedRequests(logging.Handler):
    """A request that aiohttp answers with 400 or 500 by itself counts towards TF Fiscal's breaker too."""

    def __init__(self) -> None:
        super().__init__()
        self._log = RateLimitedLog()

    def emit(self, record: logging.LogRecord) -> None:
        self._log.warn("A request was malformed or failed", error=record.exc_info and record.exc_info[1])
