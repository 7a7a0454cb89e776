"""E-mail events that are stored in every way that there is, all addressed to a Mariazinha."""

import re

import orjson

from fiscalstream.tffiscal import signature
from tests.support.build import delivery, envelope, key

NAME = b"ariazinha"  # the part of each address that no spelling below escapes


def email(event_id, to="mariazinha@exemplo.com", event_type="email.failed", **data):
    data = {"tipo_documento": "NFe", "documento_id": "D1", "destinatarios": [to]} | data
    return envelope(event_id, event_type, motivo_falha=f"550 <{to}>: caixa cheia", **data)


def signed(one, secret=b"secret", timestamp="1790000000"):
    return one._replace(timestamp=timestamp, signature=signature.sign(secret, timestamp, one.body))


def replaced(one, old, new):
    assert old in one.body
    return one._replace(body=one.body.replace(old, new))


NOTICE = email(901)
NOTICES = [
    NOTICE,
    replaced(email(902, documento_id="mariazinha@exemplo.com"), b"mariazinha@", rb"\u006dariazinha\u0040"),
    # With no event id, each is named by its hash. These two differ only in the address.
    *(
        delivery({"event_type": "email.sent", "data": {"destinatarios": [f"mariazinha{n}@exemplo.com"]}}, "")
        for n in (1, 2)
    ),
]
# Of an unknown type and version, so it holds the NF-e whose key it has.
HOLDING = replaced(email(905, event_type="email.bounced", chave=key(1)), b'"1.0"', b'"2.0"')
DEAD_LETTERS = [
    *(replaced(email(903, f"mariazinha{n}@exemplo.com"), b'"]}}', b"") for n in range(4)),
    replaced(email(904), b"cheia", b"n\xe3o existe"),
    HOLDING,
]
# Not an e-mail event, so its address stays.
SUPPLIERS = envelope(906, "nfse.inbound.received", contato="vendas@fornecedor.example")


def traces(*deliveries):
    """What would give an address away, or confirm a guess of it."""
    proofs = [text for one in deliveries for text in (one.body_hash(), one.signature) if text]
    return re.compile(b"|".join([NAME, *map(str.encode, proofs)]))


def as_masked(item):
    """An answer of the API as a masked restore should leave it, but for hashes and padding."""
    text = re.sub(r"(mariazinha\d?|compras)@", "***@", orjson.dumps(item).decode())
    masked = orjson.loads(re.sub(r"(?<![0-9a-f])[0-9a-f]{64}(?![0-9a-f])", "hash", text))
    if "body_start" in masked:
        masked |= {"body_start": masked["body_start"].rstrip(" "), "body_bytes": None}
    return masked
