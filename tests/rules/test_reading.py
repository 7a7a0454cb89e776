import orjson
import pytest

from fiscalstream import limits
from fiscalstream.tffiscal import access_key, values
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.tffiscal.reader import read_notice
from fiscalstream.tffiscal.routing import key_for, locate
from fiscalstream.tffiscal.values import UnreadableError
from tests.rules.folding import fact_of
from tests.support.build import cancellation, delivery, envelope, key, result, verdict


def nested(depth):
    return delivery(b'{"event_type":"x","data":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")


def with_json(name, text):
    """A result whose field `name` is the given JSON text."""
    return delivery(result(1, "Negada", **{name: "@"}).body.replace(b'"@"', text))


UNREADABLE = [
    ("not_json", delivery(b"")),
    ("not_json", delivery(b'{"a": NaN}')),
    ("not_json", delivery(b'{"a": "\xff"}')),
    ("not_an_object", delivery(b"[]")),
    ("too_deep", nested(limits.NESTING + 1)),
    ("too_deep", nested(100_000)),
    ("unsupported_version", delivery({"version": "2.0", "event_type": "email.sent", "data": {}})),
    ("unsupported_version", delivery({"version": 10, "event_type": "nfse.inbound.received"})),
    ("unknown_kind", delivery({"tipo": "MDF-e", "empresaId": "1"})),
    ("unknown_kind", delivery({"nfeId": "1", "nfeStatus": "Autorizada"}, event_type="invoice.authorized")),
    ("unknown_status", result(1, "Inventada")),
    ("unknown_status", result(1, ["Autorizada"])),
    ("unknown_verdict", verdict(1, key(1), "PENDING")),
    ("missing_app", result(1, "Negada")._replace(app="")),
    ("missing_company", delivery({"tipo": "NF-e", "empresaId": "", "nfeId": "1"})),
    ("missing_id", result(1, "Negada", name=None)),
    ("missing_key", cancellation(1, None)),
    ("id_too_long", result(1, "Negada", name="x" * (limits.ID_CHARS + 1))),
    ("id_too_long", result("1" * (limits.ID_CHARS + 1), "Negada")),
]


@pytest.mark.parametrize(("why", "unreadable"), UNREADABLE, ids=[why for why, _ in UNREADABLE])
def test_an_unreadable_delivery_has_a_stable_reason_and_still_gets_a_key(why, unreadable):
    with pytest.raises(UnreadableError) as raised:
        fact_of(unreadable)
    assert raised.value.why == why
    assert key_for(unreadable).endswith((unreadable.body_hash(), "/D1", key(1)))


def test_input_at_a_limit_is_read():
    assert locate(nested(limits.NESTING)).becomes == "notice"
    assert locate(result(1, "Negada", name="x" * limits.ID_CHARS)).key.endswith("x" * limits.ID_CHARS)


@pytest.mark.parametrize("version", [None, "", "1", "1.7", 1, 1.5])
def test_any_envelope_of_major_version_one_is_read(version):
    assert locate(delivery({"version": version, "event_type": "email.sent", "data": {}})).becomes == "notice"


def test_an_envelopes_own_id_and_type_win_over_the_unsigned_headers():
    address = locate(envelope(7, "email.sent")._replace(event_id="8", event_type="invoice.canceled"))
    assert (address.key, address.event_type) == ("shop/7", "email.sent")


def test_a_result_takes_its_status_from_the_body_and_its_id_from_the_hash_where_there_is_none():
    one = result("", "NEGADA")._replace(event_type="invoice.authorized")
    assert (fact_of(one).step.status, fact_of(one).event_id) == ("rejected", one.body_hash())


def test_a_suppliers_nfse_is_a_notice_even_as_a_result_object():
    one = result(5, "Autorizada", "nfse")._replace(event_type="nfse.inbound.received")
    notice = orjson.loads(orjson.dumps(read_notice(one, locate(one))))
    assert (locate(one).key, notice["kind"], notice["payload"]) == ("shop/5", "nfse", orjson.loads(one.body))


@pytest.mark.parametrize("name", [name for name, event in EVENT_TYPES.items() if event.becomes == "result"])
def test_a_result_without_its_header_gets_its_type_from_the_body(name):
    event, reason = EVENT_TYPES[name], "why" if name == "nfse.cancel_denied" else None
    assert fact_of(result(1, event.vendor_status, event.kind, MotivoStatus=reason)).event_type == name


def test_the_catalogue_has_31_types():
    assert len(EVENT_TYPES) == 31


def test_numbers_are_text_however_long():
    assert fact_of(with_json("ChaveAcesso", key(1).encode())).key == key(1)
    assert locate(with_json("Id", b"123456789012345678901234567890")).key.endswith("/123456789012345678901234567890")


def test_a_notice_keeps_its_numbers_as_written():
    one = delivery(b'{"event_type":"x","data":{"n":123456789012345678901234567890,"v":10.50,"e":1e999}}')
    assert b'{"n":123456789012345678901234567890,"v":10.50,"e":1e999}' in orjson.dumps(read_notice(one, locate(one)))


@pytest.mark.parametrize("name", ["Numero", "LinkXml", "DataEmissao", "MotivoStatus", "ChaveAcesso"])
@pytest.mark.parametrize("bad", [b"{}", b"[1]", b"true", b'""', b"null"])
def test_a_bad_optional_field_reads_as_empty(name, bad):
    assert fact_of(with_json(name, bad)).fields == {}


def test_half_an_emoji_or_an_endless_reason_does_not_cost_the_status():
    assert fact_of(with_json("MotivoStatus", rb'"cut \ud83d"')).fields["reason"]["message"] == "cut \ufffd"
    assert fact_of(result(1, "Negada", MotivoStatus="x" * 9999)).fields["reason"]["message"] == "x" * limits.TEXT_CHARS


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ("2026-12-10T12:00:00", "2026-12-10T12:00:00Z"),
        ("2026-12-10T09:00:00-03:00", "2026-12-10T12:00:00Z"),
        ("2026-12-10T12:00:00.000Z", "2026-12-10T12:00:00Z"),
        ("2026-12-10T12:00:00.25Z", "2026-12-10T12:00:00.250Z"),
        ("2026-12-10T12:00:00.1234567Z", "2026-12-10T12:00:00.123456Z"),
        ("2026-W50-4T12:00:00Z", "2026-12-10T12:00:00Z"),
        ("0001-01-01T00:00:00Z", None),
        ("2026-02-30T12:00:00Z", None),
        ("ontem", None),
    ],
)
def test_times_are_written_in_utc(given, written):
    assert fact_of(result(1, "Negada", DataEmissao=given)).fields.get("issued_at") == written


@pytest.mark.parametrize(
    ("given", "code", "message"),
    [
        ("778 - Rejeicao: NCM", "778", "Rejeicao: NCM"),
        ("1024-a - b\nc", "1024", "a - b\nc"),
        ("E0822: Prazo", "E0822", "Prazo"),
        ("539", "539", None),
        ("12345 - no code", None, "12345 - no code"),
        ("204 itens sem NCM", None, "204 itens sem NCM"),
    ],
)
def test_a_reason_splits_into_code_and_message(given, code, message):
    assert values.reason(given) == {"code": code, "message": message}


def test_the_check_digit_is_that_of_real_keys_and_counts_letters_by_their_code():
    for real in ("35241204893402000113650010000117691017244265", "35260764962869000108550990001366171195929648"):
        assert access_key.check_digit(real[:43]) == real[43]
    # "A" is worth 17, and 17 * 2 leaves 1 modulo 11; "B" leaves 3.
    assert [access_key.check_digit("0" * 42 + letter) for letter in "AB"] == ["0", "8"]


def test_a_pasted_key_may_come_in_groups_or_with_its_prefix():
    groups = " ".join(key(1)[n : n + 4] for n in range(0, 44, 4))
    pasted = [groups, groups.replace(" ", "."), groups.replace(" ", "\u00a0") + "\n", "NFe" + key(1), "nfe " + groups]
    assert {access_key.from_pasted(text) for text in pasted} == {key(1)}
    assert access_key.from_pasted("NFS" + key(1, "nfse")) == key(1, "nfse")
    assert access_key.from_pasted(key(1)[1:]) is None
