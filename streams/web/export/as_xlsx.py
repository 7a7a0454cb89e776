"""Rows as an Office Open XML workbook in which every cell is text.

Spreadsheet libraries give no byte before the last row, and cost several calls for each cell. This
writes the few parts that ECMA-376 requires straight into a ZIP stream, and keeps no row.
"""

import io
import re
from collections.abc import AsyncGenerator, AsyncIterable
from html import escape
from typing import IO, TYPE_CHECKING
from zipfile import ZIP_DEFLATED, ZipFile

from streams.web.export.cells import HEADER

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

CONTENT_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
SHEET_ROWS = 1_048_576  # Excel's limit, header included
_SHEET_BYTES = 1900 << 20  # at 2 GiB a part needs ZIP64, which Excel does not take in a streamed file
_CELL_UNITS = 32_767  # Excel's limit, in UTF-16

_SCHEMAS = "http://schemas.openxmlformats.org"
_MAIN, _RELATION = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_PART = CONTENT_TYPE.removesuffix(".sheet")
_PROLOG = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
# Sheets are the default for .xml, so that this part can come first, before their number is known.
_TYPES = (
    f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    f'<Default Extension="xml" ContentType="{_PART}.worksheet+xml"/>'
    f'<Override PartName="/xl/workbook.xml" ContentType="{_PART}.sheet.main+xml"/>'
    f'<Override PartName="/xl/styles.xml" ContentType="{_PART}.styles+xml"/></Types>'
)
# Number format 49 is text: a key stays whole, and =1+1 stays text, even after someone edits the cell.
_STYLES = (
    f'<styleSheet xmlns="{_MAIN}"><fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>'
    '<fills><fill><patternFill patternType="none"/></fill><fill><patternFill patternType="gray125"/></fill></fills>'
    '<borders><border/></borders><cellStyleXfs><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>'
    '<cellXfs><xf numFmtId="49" fontId="0" fillId="0" borderId="0" xfId="0" applyNumberFormat="1"/></cellXfs>'
    "</styleSheet>"
)
_WIDTHS = {"subject": 36, "access_key": 53} | dict.fromkeys(("app", "kind", "version", "number", "series", "month"), 11)
_SHEET_START = (
    f'{_PROLOG}<worksheet xmlns="{_MAIN}"><sheetViews><sheetView workbookViewId="0">'
    '<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/></sheetView></sheetViews><cols>'
    + "".join(
        f'<col min="{n}" max="{n}" width="{_WIDTHS.get(name, 25)}" customWidth="1"/>'
        for n, name in enumerate(HEADER, 1)
    )
    + "</cols><sheetData>"
)
# What XML cannot hold, or would change, is written as _xHHHH_. So is a "_" that would read as one.
_unwritable = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


async def encode(batches: AsyncIterable[list[list[str]]]) -> AsyncGenerator[bytes, None]:
    """Rows that a sheet cannot hold go on in the next. A ZIP file that lacks its end does not open."""
    pipe = _Pipe()
    with ZipFile(pipe, "w", ZIP_DEFLATED, compresslevel=1) as package:
        _write(package, "[Content_Types].xml", _TYPES)
        _write(package, "_rels/.rels", _relationships([("officeDocument", "xl/workbook.xml")]))
        _write(package, "xl/styles.xml", _STYLES)
        sheet = _Sheet(package, 1)
        try:
            async for rows in batches:
                while rows := sheet.fill(rows):
                    sheet.close()
                    sheet = _Sheet(package, sheet.number + 1)
                yield pipe.take()
        finally:
            sheet.close()
        numbers = range(1, sheet.number + 1)
        names = "".join(f'<sheet name="{n}" sheetId="{n}" r:id="rId{n}"/>' for n in numbers)
        workbook = f'<workbook xmlns="{_MAIN}" xmlns:r="{_RELATION}"><bookViews><workbookView/></bookViews>'
        _write(package, "xl/workbook.xml", f"{workbook}<sheets>{names}</sheets></workbook>")
        parts = [("worksheet", f"worksheets/sheet{n}.xml") for n in numbers] + [("styles", "styles.xml")]
        _write(package, "xl/_rels/workbook.xml.rels", _relationships(parts))
    yield pipe.take()


class _Pipe(io.RawIOBase):
    """A file that cannot seek, so that ZipFile never rewrites bytes that have been sent."""

    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: "ReadableBuffer") -> int:
        self._written += data
        return memoryview(data).nbytes

    def take(self) -> bytes:
        taken, self._written = bytes(self._written), bytearray()
        return taken


class _Sheet:
    def __init__(self, package: ZipFile, number: int) -> None:
        self.number, self._rows = number, 0
        self._part: IO[bytes] = package.open(f"xl/worksheets/sheet{number}.xml", "w")
        self._bytes = self._part.write(_SHEET_START.encode())
        self.fill([HEADER])

    def fill(self, rows: list[list[str]]) -> list[list[str]]:
        """Returns the rows that did not fit."""
        room = SHEET_ROWS - self._rows if self._bytes < _SHEET_BYTES else 0
        self._rows += len(fitting := rows[:room])
        self._bytes += self._part.write("".join(map(_row, fitting)).encode())
        return rows[room:]

    def close(self) -> None:
        self._part.write(b"</sheetData></worksheet>")
        self._part.close()


def _row(row: list[str]) -> str:
    whole = "".join(row)
    if "_x" in whole or not whole.isprintable() or len(whole) > _CELL_UNITS // 2:
        row = [_unwritable.sub(lambda found: f"_x{ord(found[0]):04X}_", _shortened(cell)) for cell in row]
    # No cell holds a NUL by now, so the row can be escaped in one go.
    texts = escape("\0".join(row), quote=False).split("\0")
    cells = [f'<c t="inlineStr"><is><t xml:space="preserve">{text}</t></is></c>' if text else "<c/>" for text in texts]
    return f"<row>{''.join(cells)}</row>"


def _shortened(cell: str) -> str:
    units = cell.encode("utf-16-le")
    return cell if len(units) <= 2 * _CELL_UNITS else units[: 2 * _CELL_UNITS - 2].decode("utf-16-le", "ignore") + "…"


def _write(package: ZipFile, name: str, xml: str) -> None:
    package.writestr(name, _PROLOG + xml)


def _relationships(targets: list[tuple[str, str]]) -> str:
    listed = "".join(
        f'<Relationship Id="rId{n}" Type="{_RELATION}/{kind}" Target="{target}"/>'
        for n, (kind, target) in enumerate(targets, 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{listed}</Relationships>'
