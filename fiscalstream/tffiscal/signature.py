"""TF Fiscal's request headers and its signature over a delivery."""

import hmac
from collections.abc import Iterable

from fiscalstream import limits

EVENT = "X-Tffiscal-Event"
EVENT_ID = "X-Tffiscal-Event-Id"
DELIVERY_ID = "X-Tffiscal-Delivery-Id"
TIMESTAMP = "X-Tffiscal-Timestamp"
SIGNATURE = "X-Tffiscal-Signature"
TOKENS = ("token", "x-token")
VERIFY_EVENT = "webhook.verify"


def sign(secret: bytes, timestamp: str, body: bytes) -> str:
    return hmac.digest(secret, b"%b.%b" % (timestamp.encode(), body), "sha256").hex()


def is_signed(secrets: Iterable[bytes], timestamp: str, body: bytes, signature: str) -> bool:
    """Whether one of the secrets signed these very bytes. Each comparison takes constant time."""
    given = signature.lower().encode()
    return any(hmac.compare_digest(sign(secret, timestamp, body).encode(), given) for secret in secrets)


def is_fresh(timestamp: str, now: float) -> bool:
    """Whether the header holds Unix seconds close to `now`, on either side."""
    is_number = timestamp.isascii() and timestamp.isdigit() and len(timestamp) <= 12
    return is_number and abs(int(timestamp) - now) <= limits.CLOCK_SKEW_SECONDS
