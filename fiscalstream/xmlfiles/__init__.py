"""Reads fiscal XML files: notes of the five kinds, their events and voided ranges. It does no I/O.

Nothing that it returns names a buyer, or holds free text that could.
"""

from fiscalstream.xmlfiles.contents import CAUSES, TAXES, Event, Note, Signature, Skipped, VoidedRange
from fiscalstream.xmlfiles.parser import DamagedFileError, looks_like_xml
from fiscalstream.xmlfiles.reader import find_note, read

__all__ = [
    "CAUSES",
    "TAXES",
    "DamagedFileError",
    "Event",
    "Note",
    "Signature",
    "Skipped",
    "VoidedRange",
    "find_note",
    "looks_like_xml",
    "read",
]
