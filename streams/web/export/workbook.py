"""Sheets of rows as an XLSX file. Rows wait on disk until all have come, and a thread then writes the file."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO, NamedTuple

from fiscalstream.errors import NeedsOperatorError
from streams.web.export.spill import SpillList

SHEET_ROWS = 1_048_575  # Excel's limit, less the header
_CELL_UNITS = 32_767  # Excel's limit, in UTF-16
# Number formats. In a text cell a key stays whole, and =1+1 stays text, even after someone edits it.
TEXT, INTEGER, AMOUNT, TIME = "@", "0", "#,##0.00", "dd/mm/yyyy hh:mm:ss"

Cell = str | int | float | datetime | None  # a datetime has no zone, and is from 1900 or later
Sheet = SpillList[Sequence[Cell]]


class Column(NamedTuple):
    heading: str
    width: int
    format: str = TEXT


class Workbook:
    def __init__(self, directory: Path) -> None:
        self._directory, self._files = directory, ExitStack()
        self._sheets: list[tuple[str, Sequence[Column], Sheet]] = []

    def sheet(self, name: str, columns: Sequence[Column]) -> Sheet:
        """Append rows to it. Those that Excel cannot hold go on in `<name> 2`, and so on."""
        rows: Sheet = self._files.enter_context(closing(SpillList(self._directory)))
        self._sheets.append((name, columns, rows))
        return rows

    async def saved(self) -> BinaryIO:
        """The whole file, which lasts until `close`."""
        file = self._files.enter_context(TemporaryFile(dir=self._directory))  # noqa: SIM115
        await asyncio.to_thread(self._write, file)
        return file

    def close(self) -> None:
        self._files.close()

    def _write(self, file: BinaryIO) -> None:
        from rustpy_xlsxwriter import Format, write_worksheets  # here, so that a worker that exports nothing is smaller

        records: list[tuple[str, Any]] = []
        layouts: dict[str, Sequence[Column]] = {}
        for name, columns, rows in self._sheets:
            remaining = _records(columns, rows)
            for n, _ in enumerate(range(0, len(rows) or 1, SHEET_ROWS), 1):
                title = name if n == 1 else f"{name} {n}"
                records.append((title, islice(remaining, SHEET_ROWS)))
                layouts[title] = columns
        try:
            write_worksheets(
                records,
                file,
                bold_headers=True,
                freeze_panes={"general": {"row": 1, "col": 0}},
                autofilter={"general": True},
                column_widths={title: [column.width for column in columns] for title, columns in layouts.items()},
                column_formats={
                    title: [Format().set_num_format(column.format) for column in columns]
                    for title, columns in layouts.items()
                },
            )
        except BaseException as error:  # the library panics when its temporary file fails, and that is no Exception
            cause = type(error).__name__
            raise NeedsOperatorError(f"the workbook cannot be written ({cause}): check the worker's disk") from error


def _records(columns: Sequence[Column], rows: Sheet) -> Iterator[dict[str, Cell]]:
    """The library takes the headings from the first record, so a sheet with no rows gets a blank one."""
    headings = [column.heading for column in columns]
    for row in rows or [[None] * len(headings)]:
        cells = [_shortened(cell) if type(cell) is str and len(cell) > _CELL_UNITS // 2 else cell for cell in row]
        yield dict(zip(headings, cells, strict=True))


def _shortened(cell: str) -> str:
    units = cell.encode("utf-16-le")
    return cell if len(units) <= 2 * _CELL_UNITS else units[: 2 * _CELL_UNITS - 2].decode("utf-16-le", "ignore") + "…"
