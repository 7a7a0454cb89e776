"""Describing errors and libraries' log records without the data in them.

An exception's text or a library's log line may quote a payload, a header or a password, and no list of patterns
finds them all. So this module never reads that text. It builds its own from things that cannot hold user data:
type names, source code, numbers, and Kafka's topic partitions.
"""

import linecache
import logging
import os
import re
import ssl
import sys
import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from types import FrameType

from fiscalstream.errors import FiscalstreamError

_OUR_PACKAGES = ("archiver", "fiscalstream", "fiscalstream_cli", "ingress", "streams")
_PLACEHOLDER = re.compile(r"%[-#0-9.]*[dfirs]")
_WITHHELD = "(text withheld, since it may hold data)"
_MOST_ITEMS = 20
_LOGGING_FRAMES = 16  # at most, between a library's call and our handler


def describe(error: BaseException) -> str:
    """Our own errors' message. For any other: its type, where it was raised, and the last call in our code."""
    if isinstance(error, FiscalstreamError):
        return str(error)
    frames = list(traceback.walk_tb(error.__traceback__))[::-1]
    ours = [(frame, line) for frame, line in frames[1:] if _module(frame).partition(".")[0] in _OUR_PACKAGES]
    where = ", called from ".join(_location(*one) for one in frames[:1] + ours[:1])
    return _name(error) + (f" in {where}" if where else "")


def traceback_of(error: BaseException) -> list[str]:
    """Every call with its line of source, innermost last, for the error and then for each that led to it."""
    lines: list[str] = []
    for one in _chain(error, set()):
        lines.append(("caused by " if lines else "") + _name(one))
        for frame, line in traceback.walk_tb(one.__traceback__):
            lines.append(f"  {_location(frame, line)}: {linecache.getline(frame.f_code.co_filename, line).strip()}")
    return lines


def message_of(record: logging.LogRecord) -> str:
    """A library's message, with only its safe arguments filled in. Call it from a handler's `emit`.

    The message counts only if it is a string literal in the calling code. An f-string has its data in it already.
    """
    if not isinstance(record.msg, str):
        return _WITHHELD
    callers = [frame for frame, _ in islice(traceback.walk_stack(sys._getframe()), _LOGGING_FRAMES)]
    for template in (record.msg, record.msg.partition("]: ")[2]):  # Faust's services put `[^-Name]: ` first
        if template and any(template in frame.f_code.co_consts for frame in callers):
            break
    else:
        return _WITHHELD
    arguments = iter(record.args if isinstance(record.args, tuple) else [record.args])
    return _PLACEHOLDER.sub(lambda _: _safe(next(arguments, None)), template)


def _safe(value: object, depth: int = 2) -> str:
    """The value if its type cannot hold user data, and otherwise the name of its type."""
    if value is None or type(value) in (bool, int, float):
        return str(value)
    if isinstance(value, BaseException):
        return _name(value)
    if isinstance(value, tuple) and getattr(value, "_fields", None) == ("topic", "partition"):
        return f"{value[0]}-{value[1]}"  # aiokafka's TopicPartition and Faust's TP
    if depth and isinstance(value, dict):
        pairs = (f"{_safe(key, 0)}: {_safe(item, depth - 1)}" for key, item in value.items())
        return f"{{{_first(pairs)}}}"
    if depth and isinstance(value, list | set | frozenset):
        return f"[{_first(_safe(item, depth - 1) for item in value)}]"
    return f"<{type(value).__name__}>"


def _first(items: Iterator[str]) -> str:
    return ", ".join(islice(items, _MOST_ITEMS)) + (", ..." if next(items, None) else "")


def _chain(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for earlier in (*members, error.__cause__ or error.__context__):
            yield from _chain(earlier, seen)


def _name(error: BaseException) -> str:
    """With SQLite's or the operating system's name for the fault, if there is one."""
    fault = getattr(error, "sqlite_errorname", None)
    if isinstance(error, ssl.SSLError):
        fault = getattr(error, "reason", None)
    elif isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        fault = os.strerror(error.errno)  # not `strerror`, which is whatever its raiser wrote
    return type(error).__name__ + (f" ({fault})" if fault else "")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", ""))


def _location(frame: FrameType, line: int) -> str:
    """Such as `Router.page (streams/queries/router.py:52)`. The path starts at the file's top-level package."""
    path = Path(frame.f_code.co_filename)
    depth = _module(frame).count(".") + 1 + (path.name == "__init__.py")
    return f"{frame.f_code.co_qualname} ({'/'.join(path.parts[-depth:])}:{line})"
