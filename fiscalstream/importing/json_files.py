"""JSON Lines and JSON arrays, streamed: a file may be of any size."""

import io
import json
import re
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple, TextIO, TypeVar

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.importing.results import TOO_LONG, GoodLine, read_line

_Item = TypeVar("_Item")
# An array, or an object that is indented over several lines.
_is_not_lines = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[|\{[ \t]*[\r\n])").match
_skip_space = re.compile(r"[ \t\r\n]*").match
_BROKEN = f"is cut off, not JSON or over {limits.BODY_BYTES // 1024} KiB, so the rest was not read: export it again"
# Finds where a value ends. Numbers stay text, since Python refuses to convert a very long one.
_decoder = json.JSONDecoder(parse_int=str, parse_float=str)


class BadLine(NamedTuple):
    """A line, or an item of an array, that is left out."""

    unit: str
    number: int
    fault: str

    def __str__(self) -> str:
        return f"{self.unit} {self.number} {self.fault}"


def read_json(file: BinaryIO, head: bytes, app: str) -> Iterator[GoodLine | BadLine]:
    """One result for each item, or each line that is not blank. `head` is a copy of the file's first bytes."""
    return read_each(file, head, lambda body: read_line(body, app))


def read_each(file: BinaryIO, head: bytes, read: Callable[[str], _Item]) -> Iterator[_Item | BadLine]:
    """The same for any content. `read` takes an item's text, and raises BadRequestError worded to follow "line 7"."""
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape")
    unit, bodies = ("item", _items(text)) if _is_not_lines(head) else ("line", _lines(text))
    try:
        for number, body in enumerate(bodies, 1):
            if isinstance(body, BadRequestError):
                yield BadLine(unit, number, str(body))
            elif body:
                try:
                    yield read(body)
                except BadRequestError as error:
                    yield BadLine(unit, number, str(error))
    finally:
        if not file.closed:
            text.detach()  # or it would close the caller's file


def _lines(text: TextIO) -> Iterator[str | BadRequestError]:
    while line := text.readline(limits.BODY_BYTES + 1):
        if len(line.removesuffix("\n")) <= limits.BODY_BYTES:
            yield line.strip()
            continue
        while line and not line.endswith("\n"):
            line = text.readline(limits.BODY_BYTES)
        yield BadRequestError(TOO_LONG)


def _items(text: TextIO) -> Iterator[str | BadRequestError]:
    """The text of each item, as written. Arrays and objects may follow one another, as pages of an export do."""
    window = _Window(text)
    try:
        while window.peek():
            if not window.take("["):
                yield window.take_value()
            elif not window.take("]"):
                yield window.take_value()
                while window.take(","):
                    yield window.take_value()
                if not window.take("]"):
                    raise ValueError
    except (ValueError, RecursionError):
        yield BadRequestError(_BROKEN)


class _Window:
    """The part of a text that is being read. It reaches at least one whole body ahead."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._held, self._at = text, "", 0

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            self._at = _skip_space(self._held, self._at).end()  # type: ignore[union-attr]  # it always matches
            if len(self._held) - self._at > limits.BODY_BYTES or not (more := self._text.read(limits.BODY_BYTES)):
                return self._held[self._at : self._at + 1]
            self._held, self._at = self._held[self._at :] + more, 0

    def take(self, character: str) -> bool:
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def take_value(self) -> str:
        self.peek()
        start, (_, self._at) = self._at, _decoder.raw_decode(self._held, self._at)
        return self._held[start : self._at]
