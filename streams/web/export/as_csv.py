"""Rows as CSV after RFC 4180, in which a spreadsheet finds no formula."""

import codecs
import re
from collections.abc import AsyncGenerator, AsyncIterable, Sequence

from streams.web.export.cells import HEADER, Columns

CONTENT_TYPE = "text/csv; charset=utf-8"
# Brazilian Excel splits at semicolons and then takes no notice of our quotes, so a cell may also
# begin in the middle of a value.
_BREAK, _FORMULA = r"[;\t\r\n]", r"""[ "\0]*[=+\-@]"""
_before_formula = re.compile(rf"(?:^|(?<={_BREAK}))(?={_FORMULA})")
_has_formula = re.compile("\n" + _FORMULA).search  # much quicker with one known character to look for


async def encode(batches: AsyncIterable[Columns]) -> AsyncGenerator[bytes, None]:
    """It joins the cells itself: the csv module looks at each character, which is slow."""
    start = codecs.BOM_UTF8 + _lines([[name] for name in HEADER])  # without the mark, Excel takes it for Windows-1252
    async for columns in batches:
        yield start + _lines(columns)
        start = b""
    yield start


def _lines(columns: Columns) -> bytes:
    return "\r\n".join([*map(",".join, zip(*map(_escaped, columns), strict=True)), ""]).encode()


def _escaped(cells: Sequence[str]) -> Sequence[str]:
    """Checks the whole column first, since few columns hold a formula or anything to quote."""
    if not (text := "".join(cells)):
        return cells
    if _has_formula("\n".join(["", *cells]).replace(";", "\n").replace("\t", "\n").replace("\r", "\n")):
        cells = [_before_formula.sub("'", cell) for cell in cells]
    if not _needs_quotes(text):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if cell and _needs_quotes(cell) else cell for cell in cells]


def _needs_quotes(text: str) -> bool:
    return '"' in text or "," in text or "\n" in text or "\r" in text
