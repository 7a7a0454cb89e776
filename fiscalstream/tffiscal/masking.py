"""Masking the addresses in `email.*` events: `maria@exemplo.com` becomes `***@exemplo.com`.

The mask works on bytes and never parses and rewrites them, so it also covers a body that is cut short or not UTF-8,
and changes nothing else. Masking twice gives the same as masking once.
"""

import json
import re
from functools import lru_cache

from fiscalstream.delivery import Delivery
from fiscalstream.tffiscal.routing import locate

_MASK = "***"
_EMAIL_EVENTS = "email."

_AT_SIGN = re.compile(rb"@|\\u0040|%40|\xef\xbc\xa0|\\u[fF]{2}20")  # the last two are the full-width one
# A second backslash is for JSON that is quoted in a string, such as a mail service's answer.
_ESCAPE = re.compile(r'\\?(\\u[0-9a-fA-F]{4})|(\\["\\/bfnrt])|%40|\uff20')
_QUOTE = "\x01"  # stands for a quotation mark inside a JSON string
_READS_AS = {'"': _QUOTE, "\b": " ", "\uff20": "@"}

# RFC 5322's specials, and the punctuation of Latin and Chinese prose. Anything else may be part of an address.
_ENDS_A_WORD = (
    r'\s"(),:;<>@\[\]\\\x01\xab\xbb\u2013\u2014\u2018\u201c\u201d\u2026'
    r"\u3001\u3002\u3008-\u3011\uff01\uff08\uff09\uff0c\uff1a-\uff1c\uff1e\uff1f"
)
_SIGNS = r"!#$%&'*+/=?^`{|}~.\-"  # allowed in an address, but in front of one they are the sentence's
_WORD = rf"[^{_ENDS_A_WORD}{_SIGNS}][^{_ENDS_A_WORD}]*+"
# The search steps over each whole word and domain, so it never starts again inside one, and takes linear time.
_PIECES = re.compile(
    rf"""
    "event_id"\s*+:\s*+"[^"\s]*+"           # left alone: different events must keep different ids
    | (?P<local_part>
        (?<=\x01) [^\x01"]++ (?=\x01++@)    # "maria silva"@exemplo.com, in a JSON string
        | (?<=") [^":,]++ (?="@)            # the same outside JSON, which has : or , between any two strings
        | {_WORD} (?=@)
    )
    | @++ (?: [\w.-]++ (?!@) )?             # a domain
    | {_WORD}
    """,
    re.VERBOSE,
)
_NAMES_AN_EMAIL_EVENT = re.compile(rf'"event_type"\s*+:\s*+"{re.escape(_EMAIL_EVENTS)}', re.IGNORECASE)


def masked(delivery: Delivery) -> Delivery:
    """An e-mail event with its addresses masked, and any other delivery as it is. Never raises.

    The signature goes too: whoever has the app's secret could test guesses of an address against it.
    """
    if not (may_hold_address(delivery.body) and _is_email_event(delivery)):
        return delivery
    return delivery._replace(body=mask(delivery.body), signature="")


def may_hold_address(text: bytes) -> bool:
    """A cheap check: true wherever `mask` would change something, or has done so."""
    return _AT_SIGN.search(text) is not None


def is_email_type(event_type: str) -> bool:
    return event_type.lower().startswith(_EMAIL_EVENTS)


def mask(text: bytes) -> bytes:
    """Replaces what comes before each `@`. Valid JSON stays valid."""
    given = text.decode(errors="surrogateescape")
    kept, position = [], 0
    for piece in _PIECES.finditer(_unescaped(given)):
        if piece["local_part"]:
            kept.append(given[position : piece.start()])
            position = piece.end()
    return _MASK.join([*kept, given[position:]]).encode(errors="surrogateescape")


def _is_email_event(delivery: Delivery) -> bool:
    """As a worker will read it. Where that fails, it is enough that the header or the body says so."""
    try:
        address = locate(delivery)
    except Exception:  # even a bug in the reader: the delivery will be kept as a dead letter
        text = _unescaped(delivery.body.decode(errors="replace"))
        return is_email_type(delivery.event_type) or _NAMES_AN_EMAIL_EVENT.search(text) is not None
    return address.becomes == "notice" and is_email_type(address.event_type)


def _unescaped(text: str) -> str:
    """Each escape becomes its character, repeated to the escape's length, so that positions stay the same."""
    return _ESCAPE.sub(lambda escape: _character(escape[1] or escape[2] or "@") * len(escape[0]), text)


@lru_cache(maxsize=256)
def _character(in_json: str) -> str:
    meant: str = json.loads(f'"{in_json}"')
    return _READS_AS.get(meant, meant)
