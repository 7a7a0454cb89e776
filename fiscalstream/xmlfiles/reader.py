"""Finds what a file holds, however it is wrapped: in a batch, a SOAP envelope or a query's answer."""

from collections import defaultdict

from fiscalstream.xmlfiles.contents import Event, Note, Skipped, VoidedRange
from fiscalstream.xmlfiles.events import read_events
from fiscalstream.xmlfiles.notes import LAYOUTS, read_notes
from fiscalstream.xmlfiles.parser import Element, parse
from fiscalstream.xmlfiles.values import local_name
from fiscalstream.xmlfiles.voids import read_voids

_WANTED = ["{*}" + name for name in (*LAYOUTS, "infProt", "infEvento", "infInut")]
# The elements that say what a file is, when it holds nothing that is read. The first row that matches counts.
_SIGNS = {
    "mdfe": ("infMDFe", "chMDFe"),
    "other_kind": ("infCFe", "infNFCom", "infNF3e", "infBPe"),
    "municipal_nfse": ("InfNfse", "ChaveNFe"),
    "protocol_only": ("infProt",),
    "request": ("infDPS", "infPedReg", "InfRps", "ChaveRPS"),
}


def read(data: bytes) -> list[Note | Event | VoidedRange | Skipped]:
    """All that the file holds, notes first, and never an empty list. Raises DamagedFileError.

    Memory grows with the size of `data`, which the caller limits.
    """
    root = parse(data)
    if root is None:
        return [Skipped("not_xml")]
    elements: defaultdict[str, list[Element]] = defaultdict(list)
    for element in root.iter(*_WANTED):
        name = local_name(element)
        elements["note" if name in LAYOUTS else name].append(element)
    return [
        *read_notes(elements["note"], elements["infProt"]),
        *read_events(elements["infEvento"]),
        *read_voids(elements["infInut"]),
    ] or [Skipped(_cause(root))]


def find_note(data: bytes, access_key: str) -> Note | None:
    """The file's note of that key, with or without a protocol. Raises DamagedFileError."""
    notes = (found.note if isinstance(found, Skipped) else found for found in read(data))
    return next((note for note in notes if isinstance(note, Note) and note.access_key == access_key), None)


def _cause(root: Element) -> str:
    names = set(map(local_name, root.iter()))
    return next((cause for cause, signs in _SIGNS.items() if names.intersection(signs)), "other_xml")
