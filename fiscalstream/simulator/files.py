"""Invented files: signed notes, events and voided ranges, and PDFs. The same arguments give the same bytes."""

import zlib
from datetime import UTC, datetime, timedelta

from fiscalstream.simulator import signing
from fiscalstream.simulator.note_contents import FAMILIES, contents, kind_of, local_time, total_of
from fiscalstream.simulator.signing import Signable
from fiscalstream.tffiscal import access_key
from fiscalstream.tffiscal.catalogue import KINDS

_HEAD = '<?xml version="1.0" encoding="UTF-8"?>'
_COMPANY = "11222333000181"
_DECEMBER = datetime(2026, 12, 10, 12, tzinfo=UTC)


def make_key(
    kind: str,
    number: int,
    *,
    tax_id: str = _COMPANY,
    month: str = "2026-12",
    series: int = 1,
    offline: bool = False,
    code: int = 0,
) -> str:
    """A valid access key. `code` is the part that an issuer draws at random."""
    yymm = month[2:4] + month[5:]
    if kind == "nfse":
        return f"355030822{tax_id}{number:013}{yymm}{code:010}"
    head = f"35{yymm}{tax_id}{KINDS[kind].model}{series:03}{number:09}{9 if offline else 1}{code:08}"
    return head + access_key.check_digit(head)


def note_xml(
    key: str,
    *,
    issued: datetime | None = None,
    total: str | None = None,
    code: int | None = 100,
    protocol: str | None = None,
    test: bool = False,
    entry: bool = False,
) -> bytes:
    """A note of the key's kind, issued by default on the 10th of the key's month.

    `code` is its protocol's cStat, and with None it has no protocol. An NFS-e is always authorized.
    """
    issued = issued or _tenth(key)
    name, namespace, version = FAMILIES[kind_of(key)]
    signed = contents(key, issued, total, test, entry)
    note = f'<{name} xmlns="{namespace}">{signed.signed()}</{name}>'
    if code is None or name == "NFSe":
        return (_HEAD + note).encode()
    return (
        f'{_HEAD}<{name.lower()}Proc xmlns="{namespace}" versao="{version}">{note}<prot{name} versao="{version}">'
        f"<infProt>{_environment(test)}<ch{name}>{key}</ch{name}>"
        f"<dhRecbto>{local_time(issued + timedelta(seconds=2))}</dhRecbto><nProt>{protocol or _protocol(key)}</nProt>"
        f"<digVal>{signed.digest()}</digVal><cStat>{code}</cStat></infProt></prot{name}></{name.lower()}Proc>"
    ).encode()


def event_xml(
    key: str,
    type: str | None = None,
    *,
    sequence: int = 1,
    at: datetime | None = None,
    code: int | None = 135,
    protocol: str | None = None,
    substitute: str | None = None,
    test: bool = False,
) -> bytes:
    """By default a cancellation, or with `substitute` an NFS-e's substitution. Type 110110 is a correction.

    `code` is the answer's cStat, and with None the file is the request alone.
    """
    name, namespace, _ = FAMILIES[kind_of(key)]
    when = local_time(at or _tenth(key) + timedelta(hours=1))
    about = f"{_environment(test)}<ch{name}>{key}</ch{name}>"
    if name == "NFSe":
        type = type or ("105102" if substitute else "101101")
        detail = f"<chSubstituta>{substitute}</chSubstituta>" if substitute else ""
        request = f"<infPedReg>{about}<dhEvento>{when}</dhEvento><e{type}>{detail}</e{type}></infPedReg>"
        if code is None:
            return f'{_HEAD}<pedRegEvento xmlns="{namespace}">{request}</pedRegEvento>'.encode()
        answer = f"<nSeqEvento>{sequence}</nSeqEvento><dhProc>{when}</dhProc><pedRegEvento>{request}</pedRegEvento>"
        signed = Signable("infEvento", namespace, f"EVT{key}{type}{sequence:03}", answer, None, signing.NFSE)
        return f'{_HEAD}<evento xmlns="{namespace}" versao="1.01">{signed.signed()}</evento>'.encode()
    type, suffix = type or "110111", "" if name == "NFe" else name
    about += f"<tpEvento>{type}</tpEvento><nSeqEvento>{sequence}</nSeqEvento>"
    detail = f"<dhEvento>{when}</dhEvento><detEvento><nProt>{_protocol(key)}</nProt></detEvento>"
    signed = Signable("infEvento", namespace, f"ID{type}{key}{sequence:02}", about + detail)
    request = f'<evento{suffix} xmlns="{namespace}" versao="1.00">{signed.signed()}</evento{suffix}>'
    if code is None:
        return (_HEAD + request).encode()
    return (
        f'{_HEAD}<procEvento{name} xmlns="{namespace}" versao="1.00">{request}<retEvento{suffix} versao="1.00">'
        f"<infEvento><cStat>{code}</cStat>{about}<dhRegEvento>{when}</dhRegEvento>"
        f"<nProt>{protocol or _protocol(signed.id)}</nProt></infEvento></retEvento{suffix}></procEvento{name}>"
    ).encode()


def void_xml(
    first: int,
    last: int,
    *,
    kind: str = "nfce",
    tax_id: str = _COMPANY,
    series: int = 1,
    at: datetime = _DECEMBER,
    code: int | None = 102,
    test: bool = False,
) -> bytes:
    """A voided range. `code` is the answer's cStat, and with None the file is the request alone."""
    namespace, model, when = FAMILIES[kind].namespace, KINDS[kind].model, local_time(at)
    numbers = (
        f"{_environment(test)}<cUF>35</cUF><ano>{when[2:4]}</ano><CNPJ>{tax_id}</CNPJ><mod>{model}</mod>"
        f"<serie>{series}</serie><nNFIni>{first}</nNFIni><nNFFin>{last}</nNFFin>"
    )
    signed = Signable("infInut", namespace, f"ID35{when[2:4]}{tax_id}{model}{series:03}{first:09}{last:09}", numbers)
    request = f'<inutNFe xmlns="{namespace}" versao="4.00">{signed.signed()}</inutNFe>'
    if code is None:
        return (_HEAD + request).encode()
    return (
        f'{_HEAD}<ProcInutNFe xmlns="{namespace}" versao="4.00">{request}<retInutNFe versao="4.00"><infInut>'
        f"<cStat>{code}</cStat>{numbers}<dhRecbto>{when}</dhRecbto><nProt>{_protocol(signed.id)}</nProt></infInut>"
        "</retInutNFe></ProcInutNFe>"
    ).encode()


def note_pdf(key: str) -> bytes:
    """One page that names the note."""
    lines = (f"{KINDS[kind_of(key)].tipo} de exemplo, sem valor fiscal", key, f"R$ {total_of(key).replace('.', ',')}")
    page = "BT /F1 12 Tf 20 TL 50 800 Td " + " ".join(f"({line}) '" for line in lines) + " ET"
    objects = (
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents 4 0 R/Resources<</Font<</F1 5 0 R>>>>>>",
        f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    )
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for n, content in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{n} 0 obj\n{content}\nendobj\n"
    return f"{text}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n".encode()


def _tenth(key: str) -> datetime:
    return datetime.fromisoformat(f"{access_key.issuer_and_month(key)[1]}-10T12:00:00Z")


def _environment(test: bool) -> str:
    return f"<tpAmb>{2 if test else 1}</tpAmb>"


def _protocol(name: str) -> str:
    return f"135{zlib.crc32(name.encode()):012}"
