"""Rows as CSV after RFC 4180, in which a spreadsheet finds no formula."""

import codecs
import csv
import io
import re
from collections.abc import AsyncGenerator, AsyncIterable

from streams.web.export.cells import HEADER

CONTENT_TYPE = "text/csv; charset=utf-8"
# Brazilian Excel splits at semicolons and then takes no notice of our quotes, so a cell may also
# begin in the middle of a value.
_BREAK, _FORMULA = r"[;\t\r\n]", r"""[ "\0]*[=+\-@]"""
_before_formula = re.compile(rf"(?:^|(?<={_BREAK}))(?={_FORMULA})")
_has_formula = re.compile("\n" + _FORMULA).search  # much quicker with one known character to look for


async def encode(batches: AsyncIterable[list[list[str]]]) -> AsyncGenerator[bytes, None]:
    start = codecs.BOM_UTF8 + _lines([HEADER])  # without the mark, Excel reads accents as Windows-1252
    async for rows in batches:
        yield start + _lines(rows)
        start = b""
    yield start


def _lines(rows: list[list[str]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_defused, rows))
    return text.getvalue().encode()


def _defused(row: list[str]) -> list[str]:
    """Searches the whole row first: nearly none has a formula, and that costs a tenth of a search per cell."""
    text = "\n".join(["", *row]).replace(";", "\n").replace("\t", "\n").replace("\r", "\n")
    return [_before_formula.sub("'", cell) for cell in row] if _has_formula(text) else row
