"""Bytes become a tree, with no entity expanded and no DTD, file or address opened."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE

from lxml import etree

from fiscalstream.errors import BadRequestError

Element = etree._Element

# A signature does not cover comments, so one inside a value must not cut that value short.
_PARSER = etree.XMLParser(
    encoding="utf-8", resolve_entities=False, load_dtd=False, no_network=True, remove_comments=True
)
_starts_xml = re.compile(rb"<(?!html\b|!doctype\s+html\b)[?!a-z_]", re.IGNORECASE).match


class DamagedFileError(BadRequestError):
    """It starts as XML and cannot be parsed. The message quotes nothing from the file."""


def looks_like_xml(head: bytes) -> bool:
    """From a file's first bytes. A web page does not."""
    return _starts_xml(_in_utf8(head)) is not None


def parse(data: bytes) -> Element | None:
    """The root, or None if it is not XML. Raises DamagedFileError."""
    data = _in_utf8(data)
    if not _starts_xml(data):
        return None
    try:
        root = etree.fromstring(data, _PARSER)
    except etree.XMLSyntaxError as error:
        line, column = error.position
        raise DamagedFileError(f"the XML is cut short or malformed at line {line}, column {column}") from None
    if root.getroottree().docinfo.doctype:
        raise DamagedFileError("the XML has a DTD, which no fiscal document has")
    return root


def _in_utf8(data: bytes) -> bytes:
    """The declared encoding is ignored, since programs that save a file in another one leave it as it was."""
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(BOM_UTF8).lstrip()
    try:
        data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace").encode()
    return data
