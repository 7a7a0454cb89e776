"""What the reader finds in a file, and why it skips one."""

import re
from datetime import UTC, datetime
from random import Random

import pytest

from fiscalstream.simulator import BUYER, event_xml, make_key, note_pdf, note_xml, void_xml
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.xmlfiles import (
    CAUSES,
    TAXES,
    DamagedFileError,
    Event,
    Note,
    Skipped,
    VoidedRange,
    find_note,
    looks_like_xml,
    read,
)

KEY, OTHER, NFSE = make_key("nfe", 7), make_key("nfe", 8), make_key("nfse", 7)
NOON = datetime(2026, 12, 10, 12, tzinfo=UTC)
NOTE = note_xml(KEY, total="200.00", protocol="135260000000001")


def part(tag, xml):
    return re.search(f"<{tag}[ >].*</{tag}>".encode(), xml)[0]


def one(xml):
    (found,) = read(xml)
    return found


def together(*files):
    return b"<lote>" + b"".join(re.sub(rb"^<\?.*?>", b"", file) for file in files) + b"</lote>"


def test_a_note_gives_its_values():
    assert one(NOTE) == Note(
        kind="nfe",
        access_key=KEY,
        status="authorized",
        code="100",
        protocol="135260000000001",
        authorized_at=NOON.replace(second=2),
        is_test=False,
        issued_at=NOON,
        number="7",
        series="1",
        issuer_tax_id="11222333000181",
        issuer_name="Loja de Exemplo Ltda",
        total="200.00",
        taxes={"icms": "36.00", "pis": "1.30", "cofins": "6.00", "ibs": "0.20", "cbs": "1.80"},
        is_entry=False,
        digest=re.search(b"<digVal>(.*?)<", NOTE)[1].decode(),
        signature="intact",
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_read_and_its_buyer_is_not(kind):
    key = make_key(kind, 31, tax_id="12ABC34501DE35")
    xml = note_xml(key, total="50.00", test=True)
    note = one(xml)
    assert (note.kind, note.access_key, note.status, note.signature) == (kind, key, "authorized", "intact")
    assert (note.number, note.series, note.issued_at, note.issuer_tax_id) == ("31", "1", NOON, "12ABC34501DE35")
    assert (note.total, note.is_test) == ("50.00", True)
    main_tax = {"cte": {"icms": "6.00"}, "dce": {}, "nfse": {"iss": "2.50"}}.get(kind, {"icms": "9.00"})
    assert main_tax.items() <= note.taxes.items()
    assert note.taxes.keys() <= set(TAXES)
    assert [(secret.encode() in xml, secret in repr(note)) for secret in (BUYER, "12345678909")] == [(True, False)] * 2


def test_an_entry_and_an_issuer_with_a_cpf():
    xml = note_xml(KEY, entry=True).replace(b"<CNPJ>11222333000181</CNPJ>", b"<CPF>52998224725</CPF>")
    assert (one(xml).is_entry, one(xml).issuer_tax_id) == (True, "00052998224725")


@pytest.mark.parametrize(
    ("code", "status"), [(150, "authorized"), (110, "denied"), (302, "denied"), (101, "canceled"), (155, "canceled")]
)
def test_the_protocol_gives_the_status(code, status):
    note = one(note_xml(KEY, code=code))
    assert (note.status, note.code, note.protocol is None) == (status, str(code), status == "canceled")


def test_101_is_no_cancellation_in_an_nfse():
    assert one(note_xml(NFSE).replace(b"<cStat>100", b"<cStat>101")).status == "authorized"


@pytest.mark.parametrize(
    ("written", "total"),
    [("7", "7.00"), (" 07.5 ", "7.50"), ("7.5000", "7.50"), ("7.505", None), ("7,50", None), ("NaN", None), ("", None)],
)
def test_an_amount_has_two_decimals_or_is_unreadable(written, total):
    assert one(NOTE.replace(b"<vNF>200.00", f"<vNF>{written}".encode())).total == total


@pytest.mark.parametrize(
    ("written", "issued"),
    [
        ("<dEmi>2010-06-01</dEmi>", datetime(2010, 6, 1, 3, tzinfo=UTC)),
        ("<dhEmi>2026-12-31T22:00:00</dhEmi>", datetime(2027, 1, 1, 1, tzinfo=UTC)),
        ("<dhEmi>2026-12-31T22:00:00-04:00</dhEmi>", datetime(2027, 1, 1, 2, tzinfo=UTC)),
        ("<dhEmi>0001-01-01T00:00:00</dhEmi>", None),
        ("<dhEmi>ontem</dhEmi>", None),
    ],
)
def test_a_time_with_no_offset_is_in_brasilia(written, issued):
    assert one(NOTE.replace(part("dhEmi", NOTE), written.encode())).issued_at == issued


@pytest.mark.parametrize(
    "xml",
    [
        b"\xef\xbb\xbf" + NOTE,
        b"\r\n " + NOTE,
        NOTE.decode().encode("utf-16"),
        NOTE.decode().encode("cp1252"),
        NOTE.replace(b"UTF-8", b"utf-16"),
        NOTE.replace(b"<vNF>2", b"<vNF>2<!-- a comment -->"),
        b'<s:Envelope xmlns:s="urn:soap"><s:Body>' + part("nfeProc", NOTE) + b"</s:Body></s:Envelope>",
    ],
    ids=["byte-order mark", "blank line", "UTF-16", "Windows-1252", "wrong declaration", "comment", "envelope"],
)
def test_how_a_file_was_saved_makes_no_difference(xml):
    assert looks_like_xml(xml[:64])
    assert one(xml) == one(NOTE)


@pytest.mark.parametrize(
    "xml",
    [
        NOTE.replace(b"><", b">\n  <"),
        re.sub(rb' xmlns=".*?"', b"", NOTE),
        re.sub(rb"<(/?)(?=\w)", rb"<\1n:", NOTE).replace(b"xmlns=", b"xmlns:n="),
        NOTE.replace(b'Id="NFe', b'Id="'),
    ],
    ids=["indented", "no namespace", "prefixed", "bare id"],
)
def test_a_rewritten_file_keeps_its_values_and_loses_its_signature(xml):
    assert one(xml) == one(NOTE)._replace(signature="broken")


def test_several_notes_each_get_their_own_protocol():
    denied = note_xml(OTHER, code=302)
    refusal = part("protNFe", note_xml(KEY, code=204))
    found = read(
        together(part("NFe", NOTE), part("NFe", denied), part("protNFe", denied), part("protNFe", NOTE), refusal)
    )
    assert found == [one(NOTE), one(denied)]


def test_a_note_is_found_by_its_key_with_or_without_a_protocol():
    bare = find_note(note_xml(KEY, total="200.00", code=None), KEY)
    assert bare == one(NOTE)._replace(status=None, code=None, protocol=None, authorized_at=None)
    assert find_note(together(note_xml(OTHER), NOTE), KEY) == one(NOTE)
    assert find_note(NOTE, OTHER) is find_note(event_xml(KEY), KEY) is None


def test_an_event_gives_its_own_protocol_and_not_the_authorizations():
    assert one(event_xml(KEY, "110110", sequence=2, at=NOON, protocol="199")) == Event(
        "nfe", KEY, "corrected", "110110", 2, "199", NOON, None, is_test=False, signature="intact"
    )


@pytest.mark.parametrize(
    ("kind", "type", "code"),
    [
        *((kind, None, 135) for kind in KINDS),
        *(("nfe", None, code) for code in (136, 155)),
        ("nfce", "110112", 135),
        ("nfse", "105104", 135),
        ("nfse", "305101", 135),
    ],
)
def test_cancellations(kind, type, code):
    event = one(event_xml(make_key(kind, 1), type, code=code, test=True))
    assert (event.kind, event.effect, event.is_test, event.signature) == (kind, "canceled", True, "intact")


def test_a_substitution_names_the_new_note():
    event = one(event_xml(NFSE, substitute=make_key("nfse", 8)))
    assert (event.access_key, event.effect, event.substituted_by) == (NFSE, "substituted", make_key("nfse", 8))


@pytest.mark.parametrize(("tag", "signature"), [("procEventoNFe", "intact"), ("retEvento", "unsigned")])
def test_a_cancellation_that_was_appended_to_its_note_counts(tag, signature):
    xml = NOTE.replace(b"</nfeProc>", part(tag, event_xml(KEY)) + b"</nfeProc>")
    assert read(xml) == [one(NOTE), one(event_xml(KEY))._replace(signature=signature)]


def test_each_event_of_a_batch_gets_its_own_answer():
    accepted, refused, asked = event_xml(KEY), event_xml(OTHER, code=501), event_xml(KEY, "110110", code=None)
    xml = together(asked, *(part(tag, file) for tag in ("retEvento", "evento") for file in (accepted, refused)))
    assert read(xml) == [one(accepted), Skipped("refused"), Skipped("request")]


def test_a_voided_range_with_its_request_or_without():
    xml = void_xml(5, 9, series=0, at=NOON)
    protocol = re.search(b"<nProt>(.*?)<", xml)[1].decode()
    voided = VoidedRange(
        "nfce", "11222333000181", "SP", "0", 5, 9, 2026, protocol, NOON, is_test=False, signature="intact"
    )
    assert one(xml) == one(xml.replace(b"ProcInut", b"procInut")) == voided
    assert one(part("retInutNFe", xml)) == voided._replace(signature="unsigned")


MDFE = KEY[:20] + "58" + KEY[22:]
SKIPPED = [
    ("not_xml", b""),
    ("not_xml", b"chave;valor"),
    ("not_xml", note_pdf(KEY)),
    ("not_xml", b"<!DOCTYPE html><html><body>Entre<br></body></html>"),
    ("other_xml", b"<pedido><infNFe><chave>1</chave></infNFe></pedido>"),
    ("mdfe", b"<mdfeProc><MDFe><infMDFe/></MDFe><protMDFe><infProt/></protMDFe></mdfeProc>"),
    ("mdfe", event_xml(KEY).replace(b"chNFe", b"chMDFe").replace(KEY.encode(), MDFE.encode())),
    ("other_kind", note_xml(make_key("cte", 1)).replace(b"18157001", b"18167001")),
    ("other_kind", b"<CFe><infCFe/></CFe>"),
    ("municipal_nfse", b"<CompNfse><Nfse><InfNfse><Numero>1</Numero></InfNfse></Nfse></CompNfse>"),
    ("bad_key", NOTE.replace(KEY.encode(), KEY[:-1].encode())),
    ("bad_key", NOTE.replace(KEY.encode(), make_key("cte", 7).encode())),
    ("bad_key", event_xml(KEY).replace(KEY.encode(), b"../1")),
    ("bad_range", void_xml(9, 5)),
    ("bad_range", void_xml(1, 10**9)),
    ("bad_range", void_xml(1, 2, kind="cte")),
    ("no_protocol", note_xml(KEY, code=None)),
    ("protocol_of_another_key", together(part("NFe", NOTE), part("protNFe", note_xml(OTHER)))),
    ("protocol_of_another_key", together(event_xml(KEY, code=None), part("retEvento", event_xml(OTHER)))),
    ("protocol_only", part("protNFe", NOTE)),
    ("request", event_xml(KEY, code=None)),
    ("request", event_xml(NFSE, code=None)),
    ("request", void_xml(1, 2, code=None)),
    ("refused", note_xml(KEY, code=539)),
    ("refused", event_xml(KEY, code=501)),
    (
        "refused",
        together(event_xml(KEY, code=None), b"<retEvento><infEvento><cStat>215</cStat></infEvento></retEvento>"),
    ),
    ("refused", void_xml(1, 2, code=256)),
    ("other_event", event_xml(KEY, "210210")),
    ("other_event", event_xml(NFSE, "101103")),
]


@pytest.mark.parametrize(("cause", "data"), SKIPPED, ids=[cause for cause, _ in SKIPPED])
def test_what_proves_nothing_is_skipped_for_its_cause(cause, data):
    assert one(data).cause == cause


def test_every_cause_has_words_and_a_case():
    assert CAUSES.keys() == {cause for cause, _ in SKIPPED}


def test_a_damaged_file_is_told_by_its_position_and_never_quoted():
    with pytest.raises(DamagedFileError, match=r"^the XML is cut short or malformed at line 1, column \d+$"):
        read(NOTE[: NOTE.index(BUYER.encode()) + 10])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("dtd", ['[<!ENTITY e "Loja">]', '[<!ENTITY e SYSTEM "{file}">]', 'SYSTEM "{file}"'])
def test_a_dtd_is_refused_without_opening_what_it_names(dtd, encoding, tmp_path):
    (file := tmp_path / "named").write_text("<malformed, so that opening it gives another message")
    xml = f"<!DOCTYPE nfeProc {dtd.format(file=file.as_uri())}>" + part("nfeProc", NOTE).decode().replace("Loja", "&e;")
    with pytest.raises(DamagedFileError, match="has a DTD"):
        read(xml.encode(encoding))


def test_entities_that_multiply_and_deep_nesting_are_refused():
    entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(7))
    for xml in (f'<!DOCTYPE a [{entities}]><a b="&e7;"/>', "<a>" * 1000 + "</a>" * 1000):
        with pytest.raises(DamagedFileError):
            read(xml.encode())


def test_a_changed_file_never_crashes_the_reader_nor_passes_with_other_values():
    chance, outcomes = Random(1), set()
    files = [NOTE, note_xml(NFSE), note_xml(make_key("cte", 1)), event_xml(KEY), event_xml(NFSE), void_xml(1, 2)]
    for _ in range(400):
        xml = chance.choice(files)
        value = chance.choice(list(re.finditer(rb'(?<=>)[^<]+|(?<==")[^"]+', xml)))
        other = chance.choice(["", " ", "0", "-1", "9" * 5000, "²", "<a/>", "<?a?>", "'", "&", "9999-12-31T23:59:59"])
        try:
            found = read(xml[: value.start()] + other.encode() + xml[value.end() :])[0]
        except DamagedFileError:
            outcomes.add("damaged")
            continue
        outcomes.add(getattr(found, "signature", "skipped"))
        if isinstance(found, Note) and found.signature == "intact":
            unsigned = {name: getattr(found, name) for name in ("status", "code", "protocol", "authorized_at")}
            assert found == one(xml)._replace(**unsigned)
    assert outcomes >= {"damaged", "skipped", "broken", "intact"}
