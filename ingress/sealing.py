"""Keeping a masked delivery verifiable while no configured secret verifies it.

TF Fiscal's signature covers the addresses, so only the original body can show later that it was authentic. Such a
delivery is quarantined because it had the app's token, which is never stored. So the original and its signature are
encrypted under that token, and the result takes the signature's place:

    sealed-1:<base64 of AES-256-SIV of: the signature as a JSON string, newline, the body>

The same request always gives the same seal, so a repeat is still known as one.
"""

import hmac
from base64 import b64decode, b64encode
from collections.abc import Iterable
from contextlib import suppress

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from fiscalstream.delivery import Delivery

_PREFIX = "sealed-1:"


def seal(token: bytes, delivery: Delivery) -> str:
    plain = orjson.dumps(delivery.signature) + b"\n" + delivery.body
    return _PREFIX + b64encode(_cipher(token).encrypt(plain, None)).decode()


def unsealed(tokens: Iterable[bytes], delivery: Delivery) -> Delivery | None:
    """The delivery as it came, if it has a seal that one of the tokens opens. It has yet to be verified."""
    for token in tokens if delivery.signature.startswith(_PREFIX) else ():
        with suppress(InvalidTag, ValueError):  # a sender may write anything in the signature's header
            plain = _cipher(token).decrypt(b64decode(delivery.signature.removeprefix(_PREFIX)), None)
            signature, _, body = plain.partition(b"\n")
            return delivery._replace(body=body, signature=str(orjson.loads(signature)))
    return None


def _cipher(token: bytes) -> AESSIV:
    return AESSIV(hmac.digest(token, _PREFIX.encode(), "sha512"))
