"""The ERP's list of submitted documents: a table, plain ids or JSON, streamed."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import TypeVar
from unicodedata import normalize

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.importing import formats
from fiscalstream.importing.expected import Entry, EntryReader
from fiscalstream.importing.json_files import BadLine, read_each
from fiscalstream.importing.results import FAULTS, utf8
from fiscalstream.importing.sources import File
from fiscalstream.importing.spreadsheets import as_shown, damage_to
from fiscalstream.tffiscal import values
from fiscalstream.tffiscal.catalogue import KINDS

_Place = TypeVar("_Place")
_Row = tuple[int, list[str]]  # the number of its first line, and its cells
# Each field's headings: our name, and TF Fiscal's.
HEADINGS = {
    "app": ["app"],
    "kind": ["kind", "tipo"],
    "company_id": ["company_id", "empresaId"],
    "id": ["id", *sorted({kind.prefix + "Id" for kind in KINDS.values()})],
    "submitted_at": ["submitted_at"],
}
_DELIMITERS = ";\t,|"
_LINES_ABOVE_HEADINGS = 20
_MOST_UNREAD = 50  # headings that a remark names
_NO_ID_HEADING = "head the ids' column `id`, or name it with --column id=HEADING"


class ListReader:
    """`columns` has the list's own heading for some fields. `remark` is told of what is left unread."""

    def __init__(self, entries: EntryReader, columns: Mapping[str, str], remark: Callable[[str], None]) -> None:
        self._entries, self._columns, self._remark = entries, columns, remark
        headings = HEADINGS | {name: [heading] for name, heading in columns.items()}
        self._fields = {_bare(heading): name for name in (*HEADINGS, *columns) for heading in headings[name]}
        self._unread: set[str] = set()

    def read(self, file: File) -> Iterator[Entry | BadLine]:
        """Raises BadRequestError, worded to follow the file's name, if it is no list at all."""
        if file.format is formats.JSON:
            yield from read_each(file.content, file.head, self._from_json)
        elif b"\0" in file.head or file.format not in (formats.CSV, formats.TEXT, formats.EMPTY):
            what = "UTF-16 or binary" if file.format in (formats.CSV, formats.TEXT) else file.format.name
            raise BadRequestError(f"cannot be read ({what}): save the list as CSV or JSON Lines, in UTF-8")
        else:
            # A column that is not read may hold anything, such as a name in Windows-1252.
            text = io.TextIOWrapper(file.content, "utf-8-sig", errors="surrogateescape")
            try:
                yield from self._from_text(iter(lambda: text.readline(limits.BODY_BYTES), ""))
            finally:
                text.detach()
        self._entries.finish()
        if self._unread:
            self._remark(f"Not read: {', '.join(sorted(self._unread))}. --column gives a field its heading.")

    def _from_json(self, body: str) -> Entry:
        try:
            item = values.parse_exactly(utf8(body))
        except values.UnreadableError as error:
            raise BadRequestError(FAULTS[error.why]) from None
        given = {name: item[key] for name, key in self._places(zip(item, item, strict=True)).items()}
        for name, value in given.items():
            if not isinstance(value, str | None):
                raise BadRequestError(f"has neither text nor a number as its {name}: correct it")
        texts = {name: value.strip() for name, value in given.items() if value}
        return self._entries.read(texts)

    def _from_text(self, lines: Iterator[str]) -> Iterator[Entry | BadLine]:
        first = list(islice(lines, _LINES_ABOVE_HEADINGS + 1))
        for above, line in enumerate(first):
            for delimiter in sorted(_DELIMITERS, key=line.count, reverse=True):
                cells = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
                if "id" in (self._fields.get(_bare(cell)) for cell in cells):
                    if any(map(str.strip, first[:above])):
                        self._remark(f"The headings are on line {above + 1}, and what is above them is not read.")
                    return self._from_table(_rows(chain(first[above:], lines), delimiter, above), delimiter)
        if self._columns:
            raise BadRequestError(f"has no heading `{self._columns.get('id', 'id')}`: {_NO_ID_HEADING}")
        return self._from_ids(_rows(chain(first, lines), ";", 0))

    def _from_table(self, rows: Iterator[_Row | BadLine], delimiter: str) -> Iterator[Entry | BadLine]:
        if isinstance(first := next(rows), BadLine):
            yield first
            return
        headings = first[1]
        places = self._places((heading, n) for n, heading in enumerate(headings))
        # Excel writes semicolons where the comma is decimal, and there the day comes first.
        self._entries.is_day_first |= delimiter == ";"

        def read(cells: Sequence[str]) -> Entry:
            if any(cells[len(headings) :]) or any(headings[len(cells) :]):
                raise BadRequestError(
                    f"has {len(cells)} cells under {len(headings)} headings: "
                    f"give it one for each, and quote any that holds {delimiter!r}"
                )
            return self._entries.read({name: cells[n] for name, n in places.items()})

        # Exports that were joined, or printed in pages, repeat the headings.
        yield from _each((row for row in rows if isinstance(row, BadLine) or row[1] != headings), read)

    def _from_ids(self, rows: Iterable[_Row | BadLine]) -> Iterator[Entry | BadLine]:
        def read(cells: Sequence[str]) -> Entry:
            # A ruined id, such as 1,2E+15, has a better message of its own.
            if any(cells[1:]) or not (self._entries.id_pattern or _is_plainly_an_id(cells[0]) or damage_to(cells[0])):
                raise BadRequestError(f"does not look like one id: put one on each line, or {_NO_ID_HEADING}")
            return self._entries.read({"id": cells[0]})

        return _each(rows, read)

    def _places(self, headings: Iterable[tuple[str, _Place]]) -> dict[str, _Place]:
        """Where each field is."""
        places: dict[str, _Place] = {}
        for heading, place in headings:
            if (name := self._fields.get(_bare(heading))) in places:
                raise BadRequestError(f"has two headings for the {name}: remove one, or choose with --column")
            if name:
                places[name] = place
            elif heading and len(self._unread) < _MOST_UNREAD:
                self._unread.add(heading)
        if missing := self._columns.keys() - places.keys():
            raise BadRequestError(f"has no heading `{self._columns[min(missing)]}`: correct --column")
        return places


def _bare(heading: str) -> str:
    """`Empresa ID` is `empresaId`."""
    return re.sub(r"[\W_]", "", normalize("NFKD", heading)).casefold()


def _is_plainly_an_id(text: str) -> bool:
    """With no heading to go by, this tells an id from a title, a comment or a row of a table."""
    return any(map(str.isdigit, text)) and not re.search(r"[\s,|]", text)


def _rows(lines: Iterable[str], delimiter: str, above: int) -> Iterator[_Row | BadLine]:
    """Those that are not empty."""
    reader, number = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True), above + 1
    try:
        for row in reader:
            if any(cells := [as_shown(cell) for cell in row]):
                yield number, cells
            number = above + reader.line_num + 1
    except csv.Error:
        yield BadLine("line", number, "has a stray quote or too long a cell, so the rest was not read: correct it")


def _each(rows: Iterable[_Row | BadLine], read: Callable[[Sequence[str]], Entry]) -> Iterator[Entry | BadLine]:
    for row in rows:
        if isinstance(row, BadLine):
            yield row
            continue
        try:
            yield read(row[1])
        except BadRequestError as error:
            yield BadLine("line", row[0], str(error))
