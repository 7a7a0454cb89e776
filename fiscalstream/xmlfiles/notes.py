"""Notes of the five kinds, and what their protocols prove."""

from string import ascii_letters
from typing import Literal, NamedTuple

from fiscalstream.tffiscal import access_key
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.xmlfiles import signatures
from fiscalstream.xmlfiles.contents import Note, Skipped
from fiscalstream.xmlfiles.parser import Element
from fiscalstream.xmlfiles.values import amount, digits, local_name, moment, tax_id, text

KEY = "chNFe|chCTe|chDCe"
_NAME_CHARS = 300  # the longest that any layout allows
_DIGEST_CHARS = 88
_KINDS_BY_MODEL = {kind.model: kind.name for kind in KINDS.values()}
_OTHER_MODELS = ("64", "67")  # GTV-e and CT-e OS, which share the CT-e's elements

# A protocol never says 101, 135, 151 or 155 of itself: programs write those over it when the note is canceled.
_STATUSES: dict[str | None, Literal["authorized", "denied", "canceled"]] = {
    "100": "authorized", "150": "authorized",
    "110": "denied", "301": "denied", "302": "denied", "303": "denied",
    "101": "canceled", "135": "canceled", "151": "canceled", "155": "canceled",
}  # fmt: skip
_NFSE_ISSUED = ("100", "101", "102", "103", "107")  # here 101 is a note that replaces another


class Layout(NamedTuple):
    """Where one family of notes keeps its values."""

    kinds: tuple[str, ...]
    header: str
    number: str
    total: str
    taxes: dict[str, str]


LAYOUTS = {
    "infNFe": Layout(
        ("nfe", "nfce"),
        "ide",
        "ide/nNF",
        "total/ICMSTot/vNF",
        {
            "icms": "total/ICMSTot/vICMS",
            "icms_st": "total/ICMSTot/vST",
            "ipi": "total/ICMSTot/vIPI",
            "pis": "total/ICMSTot/vPIS",
            "cofins": "total/ICMSTot/vCOFINS",
            "iss": "total/ISSQNtot/vISS",
            "ibs": "total/IBSCBSTot/gIBS/vIBS",
            "cbs": "total/IBSCBSTot/gCBS/vCBS",
        },
    ),
    "infCte": Layout(
        ("cte",),
        "ide",
        "ide/nCT",
        "vPrest/vTPrest|total/vTPrest",
        {
            "icms": "imp/ICMS/*/vICMS|imp/ICMS/*/vICMSOutraUF",
            "icms_st": "imp/ICMS/*/vICMSSTRet",
            "ibs": "imp/IBSCBS/gIBSCBS/vIBS",
            "cbs": "imp/IBSCBS/gIBSCBS/gCBS/vCBS",
        },
    ),
    "infDCe": Layout(("dce",), "ide", "ide/nDC", "total/vDC", {}),
    "infNFSe": Layout(
        ("nfse",),
        "DPS/infDPS",
        "nNFSe",
        "DPS/infDPS/valores/vServPrest/vServ",
        {
            "pis": "DPS/infDPS/valores/trib/tribFed/piscofins/vPis",
            "cofins": "DPS/infDPS/valores/trib/tribFed/piscofins/vCofins",
            "iss": "valores/vISSQN",
            "ibs": "IBSCBS/totCIBS/gIBS/vIBSTot",
            "cbs": "IBSCBS/totCIBS/gCBS/vCBS",
        },
    ),
}


def kind_of_key(key: str) -> str | None:
    """None if it is malformed, or of a model that is not one of the five."""
    kind = "nfse" if len(key) == 50 else _KINDS_BY_MODEL.get(key[20:22])
    return kind if kind and access_key.is_well_formed(kind, key) else None


def unusable(key: str) -> Skipped:
    return Skipped("other_kind" if len(key) == 44 and key[20:22] in _OTHER_MODELS else "bad_key")


def read_notes(elements: list[Element], protocols: list[Element]) -> list[Note | Skipped]:
    """`protocols` are all the infProt elements of the same file."""
    # A CT-e names the notes that it carries by elements of the same names, which have no issuer.
    notes = {element: _key(element) for element in elements if element.find("{*}emit") is not None}
    # Of several answers about one key, one that proves something counts.
    ordered = sorted(protocols, key=lambda protocol: text(protocol, "cStat") in _STATUSES)
    by_key = {text(protocol, KEY): protocol for protocol in ordered}
    lacking = "protocol_of_another_key" if by_key.keys() - {None, *notes.values()} else "no_protocol"
    return [_read_note(element, key, by_key.get(key), lacking) for element, key in notes.items()]


def _key(element: Element) -> str:
    """The Id without its prefix, such as NFe. Some programs write none."""
    return element.get("Id", "").lstrip(ascii_letters)


def _read_note(element: Element, key: str, protocol: Element | None, lacking: str) -> Note | Skipped:
    layout, kind = LAYOUTS[local_name(element)], kind_of_key(key)
    if kind is None or kind not in layout.kinds:
        return unusable(key)
    header = layout.header
    signature, digest = signatures.check(element)
    number, series = digits(element, layout.number), digits(element, f"{header}/serie")
    # An NFS-e has no protocol beside it: the tax authority writes the note itself.
    answer = element if kind == "nfse" or protocol is None else protocol
    code = digits(answer, "cStat")
    status = ("authorized" if code in _NFSE_ISSUED else None) if kind == "nfse" else _STATUSES.get(code)
    is_overwritten = status == "canceled"  # then its number and time may be the cancellation's
    note = Note(
        kind=kind,
        access_key=key,
        status=status,
        code=code,
        protocol=None if is_overwritten else digits(answer, "nProt"),
        authorized_at=None if is_overwritten else moment(answer, "dhRecbto|dhProc"),
        is_test=text(element, f"{header}/tpAmb") == "2",
        issued_at=moment(element, f"{header}/dhEmi|{header}/dEmi"),
        number=number and access_key.without_leading_zeros(number),
        series=series and access_key.without_leading_zeros(series),
        issuer_tax_id=tax_id(element, "emit/CNPJ|emit/CPF") or access_key.issuer_and_month(key)[0],
        issuer_name=(text(element, "emit/xNome") or "")[:_NAME_CHARS] or None,
        total=amount(element, layout.total),
        taxes={tax: value for tax, path in layout.taxes.items() if (value := amount(element, path))},
        is_entry=text(element, f"{header}/tpNF") == "0",
        digest=(digest or text(answer, "digVal") or "")[:_DIGEST_CHARS] or None,
        signature=signature,
    )
    return note if status else Skipped("refused" if code else lacking, note)
