"""What kind of file this is, by its first bytes and then by its name."""

import csv
import re
from pathlib import PurePath
from typing import NamedTuple

from fiscalstream.xmlfiles import looks_like_xml

HEAD_BYTES = 4096


class Format(NamedTuple):
    name: str
    fix: str = "give XML, JSON or JSON Lines files, or folders and ZIPs of them"
    may_hide_documents: bool = False
    """If so, it is an error even in a folder or a ZIP, where other unreadable formats are just skipped."""


XML, JSON, ZIP, TEXT, EMPTY = map(Format, ("XML", "JSON", "ZIP", "text", "empty"))
_SPREADSHEET = Format("spreadsheet", "import the notes' XML files, or TF Fiscal's results as JSON")
CSV = _SPREADSHEET._replace(name="CSV")
_UNKNOWN = Format("unknown binary")
_WIDE_JSON = Format("JSON in UTF-16", "save the file as UTF-8", may_hide_documents=True)


def _packed(name: str) -> Format:
    return Format(name, "unpack it, and import the folder", may_hide_documents=True)


_BY_START = [
    (re.compile(start, re.DOTALL).match, format)
    for start, format in (
        (rb"PK(\x03\x04|\x05\x06|\x07\x08)", ZIP),
        (rb"Rar!\x1a", _packed("RAR")),
        (rb"7z\xbc\xaf", _packed("7z")),
        (rb"\x1f\x8b", _packed("gzip")),
        (rb"BZh[1-9]", _packed("bzip2")),
        (rb"\xfd7zXZ", _packed("xz")),
        (rb"\x28\xb5\x2f\xfd", _packed("Zstandard")),
        (rb".{257}ustar *\x00", _packed("tar")),
        (rb"%PDF-", Format("PDF", "import the note's XML file, which is the legal document")),
        (rb"\x00\x05\x16\x07", Format("macOS metadata")),  # `._nota.xml`, beside each file that Finder zips
    )
]
_BY_SUFFIX = {
    suffix: format
    for suffixes, format in (
        (".csv .tsv", CSV),
        (".xls .xlsx .xlsm .ods", _SPREADSHEET),
        (".doc .docx .odt", Format("office document")),
        (".htm .html", Format("HTML")),
        (".eml .msg", Format("e-mail", "save its attachments, and import those", may_hide_documents=True)),
    )
    for suffix in suffixes.split()
}
# A file with one of these names, whose content is nothing that we know, is damaged. Its reader says how.
_PROMISED = {".xml": XML, ".json": JSON, ".jsonl": JSON, ".ndjson": JSON, ".zip": ZIP}
# An array at the start, or an object at the start of any line, since the first lines may be bad ones.
_is_json = re.compile(r'\A\[\s*[{\]]|(?:\A|[\r\n])\{\s*"').search


def format_of(name: str, head: bytes) -> Format:
    """`head` is the file's first HEAD_BYTES."""
    suffix = PurePath(name).suffix.lower()
    for matches, format in _BY_START:
        if matches(head):
            return _BY_SUFFIX.get(suffix, format) if format is ZIP else format  # XLSX and DOCX are ZIPs too
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if looks_like_xml(head):
        return XML
    is_wide = head.startswith((b"\xff\xfe", b"\xfe\xff"))
    text = head.decode("utf-16" if is_wide else "utf-8-sig", "replace").lstrip()
    if _is_json(text):
        return _WIDE_JSON if is_wide else JSON
    if _is_table(text):
        return CSV
    if not text and len(head) < HEAD_BYTES:
        return EMPTY
    return _PROMISED.get(suffix) or (_UNKNOWN if "\0" in text else TEXT)


def is_named_as_readable(name: str) -> bool:
    return PurePath(name).suffix.lower() in _PROMISED


def _is_table(text: str) -> bool:
    """Whether its first lines all have the same three or more columns."""
    lines = text.splitlines()[:3]
    widths = ({len(row) for row in csv.reader(lines, delimiter=delimiter)} for delimiter in ",;\t")
    return len(lines) > 1 and any(len(width) == 1 and min(width) > 2 for width in widths)
