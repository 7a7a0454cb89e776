"""Whether what a link gave is the document's file."""

from fiscalstream import xmlfiles
from fiscalstream.archive.reports import Link

REASONS = ("not_pdf", "not_xml", "wrong_key", "bad_signature", "wrong_digest")
_PDF_HEADER_BYTES = 1024  # readers accept a header anywhere in these


class BadFileError(Exception):
    """Its argument is one of REASONS."""


def check(link: Link, content: bytes) -> xmlfiles.Note | None:
    """The note in an XML, or None for a PDF. Raises BadFileError."""
    if link.kind == "pdf":
        if b"%PDF-" not in content[:_PDF_HEADER_BYTES]:
            raise BadFileError("not_pdf")
        return None
    try:
        note = xmlfiles.find_note(content, link.access_key)
    except xmlfiles.DamagedFileError:
        raise BadFileError("not_xml") from None
    if note is None:
        raise BadFileError("wrong_key" if xmlfiles.looks_like_xml(content) else "not_xml")
    if note.signature == "broken":
        raise BadFileError("bad_signature")
    if link.digest and link.digest != note.digest:
        raise BadFileError("wrong_digest")
    return note
