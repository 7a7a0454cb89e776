"""A signature is intact only if both its digest and its RSA value hold, over the very element that was read."""

import hashlib
import re
from base64 import b64decode, b64encode

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding

from fiscalstream.simulator import event_xml, make_key, note_xml, signing, void_xml
from fiscalstream.xmlfiles import read

KEY = make_key("nfce", 7)
NOTE = note_xml(KEY, total="10.00").decode()
DSIG = 'xmlns="http://www.w3.org/2000/09/xmldsig#"'


def signature_of(xml):
    return [found.signature for found in read(xml.encode())]


def part(tag, xml):
    return re.search(f"<{tag}[ >].*</{tag}>", xml)[0]


def with_digest(xml, covered):
    return re.sub("(?<=<DigestValue>)[^<]*", b64encode(hashlib.sha1(covered.encode()).digest()).decode(), xml)


def signed_again(xml, namespaces=DSIG):
    info = part("SignedInfo", xml).replace("<SignedInfo>", f"<SignedInfo {namespaces}>")
    value = signing._identity()[0].sign(info.encode(), padding.PKCS1v15(), hashes.SHA1())
    return re.sub("(?<=<SignatureValue>)[^<]*", b64encode(value).decode(), xml)


def test_a_changed_value_needs_a_new_digest_and_that_a_new_signature():
    changed = NOTE.replace("10.00", "90.00")
    hashed = with_digest(changed, part("infNFe", changed))
    assert [signature_of(xml) for xml in (changed, hashed, signed_again(hashed))] == [
        ["broken"],
        ["broken"],
        ["intact"],
    ]


def test_changed_events_voids_and_nfse_are_broken_too():
    for xml in (event_xml(KEY), void_xml(1, 2), note_xml(make_key("nfse", 1)), event_xml(make_key("nfse", 1))):
        assert signature_of(xml.decode().replace("<tpAmb>1", "<tpAmb>2")) == ["broken"]


def test_an_unsigned_note_has_its_protocols_digest():
    (note,) = read(NOTE.replace(part("Signature", NOTE), "").encode())
    assert (note.signature, note.digest) == ("unsigned", read(NOTE.encode())[0].digest)


def test_a_qr_code_may_come_before_the_signature():
    assert signature_of(NOTE.replace("<Signature ", "<infNFeSupl><qrCode/></infNFeSupl><Signature ")) == ["intact"]


def test_a_note_may_be_signed_inside_a_wrapper_that_declares_a_namespace():
    more = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"'
    xml = with_digest(
        NOTE.replace("<nfeProc ", f"<nfeProc {more} "), part("infNFe", NOTE).replace(" Id", f" {more} Id")
    )
    assert signature_of(signed_again(xml, f"{DSIG} {more}")) == ["intact"]


@pytest.mark.parametrize("certificate", ["", "not base 64", "AAAA", "ç"])
def test_an_unusable_certificate_is_a_broken_signature(certificate):
    assert signature_of(re.sub("(?<=<X509Certificate>)[^<]*", certificate, NOTE)) == ["broken"]


def test_a_certificate_that_strict_parsers_refuse_still_gives_its_key():
    der = b64decode(signing._identity()[1])
    with_more = b64encode(der + b"\0").decode()
    with pytest.raises(ValueError, match="asn1"):
        x509.load_der_x509_certificate(b64decode(with_more))
    assert signature_of(re.sub("(?<=<X509Certificate>)[^<]*", with_more, NOTE)) == ["intact"]


def test_the_original_does_not_vouch_for_a_changed_copy_with_its_id():
    original = part("infNFe", NOTE)
    xml = NOTE.replace("10.00", "90.00").replace("</Signature>", f"<Object>{original}</Object></Signature>")
    assert [(note.total, note.signature) for note in read(xml.encode())] == [("90.00", "broken"), ("10.00", "unsigned")]


def test_a_good_signature_of_some_file_is_not_the_notes(tmp_path):
    (file := tmp_path / "other").write_text("something else")
    xml = NOTE.replace(f"#NFe{KEY}", file.as_uri()).replace(part("Transforms", NOTE), "")
    assert signature_of(signed_again(with_digest(xml, "something else"))) == ["broken"]


def test_a_signature_may_not_choose_what_it_covers():
    nothing = '<Transform Algorithm="http://www.w3.org/TR/1999/REC-xpath-19991116"><XPath>false()</XPath></Transform>'
    xml = NOTE.replace(part("Transforms", NOTE), f"<Transforms>{nothing}</Transforms>")
    assert signature_of(signed_again(with_digest(xml, ""))) == ["broken"]


def test_a_signature_may_not_ask_for_endless_work():
    again = f'<Transform Algorithm="{signing.SEFAZ.canonical_form}"></Transform>'
    assert signature_of(signed_again(NOTE.replace("</Transforms>", again + "</Transforms>"))) == ["broken"]


def test_a_good_signature_of_another_element_is_not_the_notes():
    other = f'<Object {DSIG} Id="other"></Object>'
    xml = NOTE.replace(f"#NFe{KEY}", "#other").replace("</Signature>", other + "</Signature>")
    assert signature_of(signed_again(with_digest(xml.replace(part("Transforms", NOTE), ""), other))) == ["broken"]
