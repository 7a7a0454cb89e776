"""Rows as a workbook in which every cell is text."""

from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import closing
from pathlib import Path

from streams.web.export.cells import HEADER, Columns
from streams.web.export.spill import chunks_of
from streams.web.export.workbook import Column, Workbook

CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_WIDTHS = {"subject": 36, "access_key": 53} | dict.fromkeys(("app", "kind", "version", "number", "series", "month"), 11)
_COLUMNS = [Column(name, _WIDTHS.get(name, 25)) for name in HEADER]


async def encode(batches: AsyncIterable[Columns], directory: Path) -> AsyncGenerator[bytes, None]:
    """Chunks are empty until the last row has come. They let the answer's headers go out meanwhile."""
    with closing(Workbook(directory)) as workbook:
        sheet = workbook.sheet("documents", _COLUMNS)
        async for columns in batches:
            for row in zip(*columns, strict=True):
                sheet.append(row)
            yield b""
        async for chunk in chunks_of(await workbook.saved()):
            yield chunk
