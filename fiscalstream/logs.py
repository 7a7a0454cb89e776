"""Structured logs on standard error: readable on a terminal, JSON otherwise.

At DEBUG they also hold tracebacks and the libraries' logs. Both pass through `redaction` first.
"""

import logging
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from fiscalstream.errors import FiscalstreamError
from fiscalstream.redaction import describe, message_of, traceback_of

__all__ = ["RateLimitedLog", "configure", "crash_report", "describe", "log"]

# These print whole records, headers or requests, so they are cut off from the root logger, and are heard only at
# DEBUG. Faust's services log under the module of their class, which for our subclasses is in streams.runtime.
_SILENCED = ("faust", "mode", "streams.runtime", "aiokafka", "aiohttp", "asyncio", "filelock", "jgo")
_PLAIN_STDERR = logging.lastResort or logging.NullHandler()
_HINT = "set FISCALSTREAM_LOG_LEVEL=DEBUG for the traceback"
_is_debugging = False

log: structlog.stdlib.BoundLogger = structlog.get_logger()


class _Stderr:
    """Drops the line on a full disk or a closed pipe, so that logging never fails a request or the process."""

    def write(self, line: str) -> None:
        with suppress(OSError):
            os.write(2, f"{line}\n".encode(errors="replace"))

    debug = info = warning = error = write


def configure(level: str) -> None:
    global _is_debugging
    _is_debugging = level == "DEBUG"
    renderer: Processor = structlog.processors.JSONRenderer()
    stamp = structlog.processors.TimeStamper("iso")
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(pad_event_to=0, sort_keys=False)
        stamp = structlog.processors.TimeStamper("%H:%M:%S", utc=False)
    structlog.configure(
        processors=[structlog.processors.add_log_level, stamp, _describe_error, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
    )
    for name in _SILENCED:
        library = logging.getLogger(name)
        library.propagate, library.handlers = False, [_Redacted() if _is_debugging else logging.NullHandler()]
        library.setLevel(logging.DEBUG if _is_debugging else logging.CRITICAL + 1)
    server = logging.getLogger("aiohttp.server")
    server.handlers = [_FailedRequests(logging.ERROR)]
    server.setLevel(logging.DEBUG if _is_debugging else logging.ERROR)
    logging.getLogger("fiscalstream").handlers = [_PLAIN_STDERR]  # the client library's own warnings
    # Python would print these as they are: any other library's warnings, and errors that nothing can catch.
    logging.lastResort = _Redacted(logging.WARNING)
    threading.excepthook = lambda failure: log.error("A thread failed", error=failure.exc_value)
    sys.unraisablehook = lambda failure: log.warning("Python ignored an error", error=failure.exc_value)


def crash_report(error: BaseException) -> str:
    """What to print about an unexpected error that ends the process."""
    report = f"crashed with {describe(error)}: please report it"
    return "\n".join([report, *traceback_of(error)]) if _is_debugging else f"{report}, and {_HINT}"


def _describe_error(_: WrappedLogger, level: str, event: EventDict) -> EventDict:
    """Replaces `error=` by its description. A warning or error without one is about the exception being handled."""
    error = event.get("error")
    if isinstance(error, BaseException):
        event["error"] = describe(error)
    else:
        error = sys.exception() if level in ("warning", "error") else None
    if error and _is_debugging:
        event["traceback"] = traceback_of(error)
    elif error and level == "error" and not isinstance(error, FiscalstreamError):
        event["hint"] = _HINT
    return event


class _Redacted(logging.Handler):
    """Passes a library's record on to our log, without its data."""

    def emit(self, record: logging.LogRecord) -> None:
        details: dict[str, object] = {"logger": record.name, "at": f"{record.filename}:{record.lineno}"}
        if record.exc_info and record.exc_info[1]:
            details["error"] = record.exc_info[1]
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.ERROR)
        log.log(level, message_of(record), **details)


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
    """Reports requests that aiohttp answers with 400 or 500 itself: TF Fiscal counts those as failures too."""

    def __init__(self, level: int) -> None:
        super().__init__(level)
        self._log = RateLimitedLog()

    def emit(self, record: logging.LogRecord) -> None:
        self._log.warn("A request was malformed or failed", error=record.exc_info and record.exc_info[1])
