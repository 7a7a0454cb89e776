"""Which documents a delivery is about, where it cannot be read. They are held until it is resolved."""

import json
import re
from contextlib import suppress

from fiscalstream import limits, subjects
from fiscalstream.delivery import Delivery
from fiscalstream.tffiscal.access_key import is_well_formed
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS, kind_named
from fiscalstream.tffiscal.routing import locate

# Finds a field with a string or integer value anywhere, since the body may be truncated or not UTF-8.
_MEMBER = re.compile(rf'"(\w{{1,20}})"\s*:\s*("(?:[^"\\]|\\.){{1,{limits.ID_CHARS}}}"|[0-9]{{1,50}}(?=\s*[,}}]))')
_KEY_NAMES = ("chave", "chaveAcesso", "nfeChaveAcesso")


def named_subjects(delivery: Delivery) -> list[str]:
    """Never raises. A notice or an action names none, since it could change no status."""
    with suppress(Exception):  # even a bug in the reader, which may have caused the dead letter
        address = locate(delivery)
        return [] if address.becomes in ("notice", "action") else [address.key]
    found = _members(delivery.body)
    event = EVENT_TYPES.get(found.get("event_type") or delivery.event_type)
    if not delivery.app or (event and event.becomes == "notice"):
        return []
    stated = kind_named(found.get("tipo")) or kind_named(event and event.kind)
    kinds = [kind for kind in KINDS.values() if kind.prefix + "Id" in found]
    if kinds and "empresaId" in found:
        return [
            subjects.join(delivery.app, kind.name, found["empresaId"], found[kind.prefix + "Id"])
            for kind in ([stated] if stated in kinds else kinds)
            if kind
        ]
    keys = {found[name] for name in _KEY_NAMES if is_well_formed("nfe", found.get(name, ""))}
    return [subjects.of_key(delivery.app, key) for key in sorted(keys)]


def _members(body: bytes) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, value in _MEMBER.findall(body.decode(errors="replace")):
        with suppress(ValueError):
            found.setdefault(name, json.loads(value, parse_int=str).encode(errors="replace").decode())
    return found
