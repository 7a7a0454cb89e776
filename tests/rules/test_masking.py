import json
from random import Random

import orjson
import pytest

from fiscalstream import limits
from fiscalstream.tffiscal.masking import mask, masked, may_hold_address
from fiscalstream.tffiscal.routing import key_for
from tests.support.build import delivery, result
from tests.support.emails import DEAD_LETTERS, NAME, NOTICE, NOTICES, SUPPLIERS, email, replaced, signed

TEXTS = {
    "maria@exemplo.com": "***@exemplo.com",
    "a.b+c_d-e@x.com.br, o'brien@y.ie;f@z": "***@x.com.br, ***@y.ie;***@z",
    "a@x.com/b@y.com|c@z.com": "***@x.com/***@y.com|***@z.com",
    "550 5.1.1 <maria@exemplo.com>: 'ana@x.com' não existe.": "550 5.1.1 <***@exemplo.com>: '***@x.com' não existe.",
    "Maria Silva <maria@exemplo.com>": "Maria Silva <***@exemplo.com>",
    'para "Silva, Maria"@exemplo.com': 'para "***"@exemplo.com',
    "joão.conceição@ação.com.br": "***@ação.com.br",
    "joa\u0303o😀@x.com": "***@x.com",
    "邮箱不存在\uff1a用户@例子.中国\uff0cana\uff20x.com": "邮箱不存在\uff1a***@例子.中国\uff0c***\uff20x.com",
    "linha\nmaria@x.com\tana@[10.0.0.1]\\bia@": "linha\n***@x.com\t***@[10.0.0.1]\\***@",
    "mailto:maria%2B1%40x.com": "mailto:***%40x.com",
    "maria@silva@x.com": "***@***@x.com",
    r'{"to":"jo\u00e3o\u0040x.com"}': r'{"to":"***\u0040x.com"}',
    "2 @ 3, @loja, ***@x.com": "2 @ 3, @loja, ***@x.com",
}


@pytest.mark.parametrize(("given", "expected"), TEXTS.items())
def test_an_address_loses_what_comes_before_the_at_sign_however_json_spells_it(given, expected):
    def all_escaped(text):
        units = text.encode("utf-16-be").hex(" ", 2).split()
        return b'"%b"' % "".join(rf"\u{unit}" for unit in units).encode()

    assert mask(orjson.dumps([given, "@x"])) == orjson.dumps([expected, "@x"])
    assert mask(json.dumps(given).encode()) == json.dumps(expected).encode()
    if "%" not in given and "\\u" not in given:
        assert json.loads(mask(all_escaped(given))) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            b'\xef\xbb\xbf{ "n" : 1.50e3,\r\n"a":"\\/ \\u00E9 m@x"}',
            b'\xef\xbb\xbf{ "n" : 1.50e3,\r\n"a":"\\/ \\u00E9 ***@x"}',
        ),
        (b'\xff {"a":["jo\xe3o@x.com","maria@', b'\xff {"a":["***@x.com","***@'),
        (b'To: "maria silva"@x.com', b'To: "***"@x.com'),
        (" maria@x".encode("utf-16-le"), b" ***@\0x\0"),
        (b'{"event_id": "19@tf","id":"19@tf"}', b'{"event_id": "19@tf","id":"***@tf"}'),
    ],
)
def test_every_other_byte_stays(given, expected):
    assert mask(given) == expected


def test_any_text_is_masked_once_and_for_all_and_json_keeps_its_shape():
    pieces = [*'@@"\\ \n,:<.*/+-%uaé😀\uff20\x01\0', "%40", "u0040", "x.com", "event_id", " mariazinha@"]
    chance = Random(1)
    for _ in range(3000):
        texts = ["".join(chance.choices(pieces, k=chance.randrange(8))) for _ in range(3)]
        body = json.dumps({"a": texts}, ensure_ascii=chance.random() < 0.5).encode()
        assert len(json.loads(mask(body))["a"]) == 3
        for text in (body, body[: chance.randrange(len(body))], "".join(texts).encode()):
            once = mask(text)
            assert (mask(once), NAME + b"@" in once) == (once, False), text
            assert once == text or may_hold_address(text)


@pytest.mark.parametrize(
    "unit", [b"a", b"-", b"@", b"a@", b"a.", b'"', b'\\"', b'\\"a', b"\\", b'"event_id" ', b"\xff"]
)
def test_the_longest_body_of_one_repeated_piece_is_masked(unit):
    """A search that went back over it would take minutes, and meet the suite's timeout."""
    assert mask(b"@" + unit * (limits.BODY_BYTES // len(unit)) + b" m@x").endswith(b" ***@x")


@pytest.mark.parametrize(
    "one",
    [
        *NOTICES,
        *DEAD_LETTERS,
        email(1, event_type="email.bounced"),
        replaced(NOTICE, b"email.failed", rb"email\u002efailed")._replace(event_type=""),
        DEAD_LETTERS[0]._replace(event_type="invoice.authorized"),
        delivery(b"to: mariazinha@exemplo.com", event_type="email.sent"),
    ],
)
def test_an_email_event_loses_its_addresses_and_its_signature_and_nothing_else(one):
    changed = masked(signed(one))
    assert changed == signed(one)._replace(body=mask(one.body), signature="") == masked(changed)
    assert (NAME in changed.body, b"exemplo.com" in changed.body) == (False, True)


@pytest.mark.parametrize(
    "one",
    [
        SUPPLIERS,
        SUPPLIERS._replace(event_type="email.sent"),
        result(1, "Autorizada", name="pedido@loja")._replace(event_type="email.sent"),
        delivery(b"to: mariazinha@exemplo.com"),
        email(1, to=""),
    ],
)
def test_any_other_delivery_stays_as_it_came(one):
    assert masked(signed(one)) == signed(one)


def test_a_masked_repeat_has_the_key_of_the_original():
    assert key_for(masked(NOTICE)) == key_for(NOTICE)
