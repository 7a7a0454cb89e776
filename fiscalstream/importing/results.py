"""One result object or envelope, as a delivery of origin `import`."""

import re
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError
from fiscalstream.tffiscal import access_key, signature, values
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import Address, data_of, is_envelope, locate
from fiscalstream.tffiscal.values import Json, UnreadableError, Why

_ONE_TO_A_LINE = "put one whole object on each line, or give an array of objects"
TOO_LONG = f"is over {limits.BODY_BYTES // 1024} KiB: {_ONE_TO_A_LINE}"
_TIMES = ("DataEmissao", "DataAutorizacao", "AtualizadoEm")
_RESULT_KEYS = sorted({kind.prefix + "ChaveAcesso" for kind in KINDS.values()} | {"nfseChaveSubstituta"})
_ENVELOPE_KEYS = ["chave", "chaveAcesso"]
_WHOLE_NUMBERS = {"empresaId"} | {
    kind.prefix + ending for kind in KINDS.values() for ending in ("Id", "Numero", "Serie", "NumeroProtocolo")
}
_ends_in_point_zero = re.compile(r"([0-9]+)\.0").fullmatch
_is_scientific = re.compile(r"[0-9](?:[.,][0-9]+)?[Ee]\+?0?[0-9]{2}").fullmatch
FAULTS = {
    Why.NOT_JSON: f"is not JSON: {_ONE_TO_A_LINE}",
    Why.NOT_AN_OBJECT: f"is not an object: {_ONE_TO_A_LINE}",
    Why.TOO_DEEP: f"nests over {limits.NESTING} levels deep: export it again",
    Why.UNSUPPORTED_VERSION: "has a `version` other than 1.x: upgrade Fiscalstream",
    Why.UNKNOWN_KIND: f"has no known `tipo`: use one of {', '.join(kind.tipo for kind in KINDS.values())}",
    Why.UNKNOWN_STATUS: "has a status that no webhook carries: fetch the document again once it has a result",
    Why.UNKNOWN_VERDICT: "has no known `validationStatus`: fetch it again once the check is over",
    Why.MISSING_COMPANY: "has no `empresaId`: add it",
    Why.MISSING_ID: "has no id (`nfeId`, `cteId`, `dceId` or `nfseId`, by its `tipo`): add it",
    Why.MISSING_KEY: "has no access key in its `data`: add it",
    Why.ID_TOO_LONG: f"has an id of over {limits.ID_CHARS} characters: correct it",
}


class GoodLine(NamedTuple):
    delivery: Delivery
    own_issuer: str | None = None
    """The tax id in a result's access key. A result shows that its issuer is the company itself."""


def read_line(text: str, app: str) -> GoodLine:
    """Raises BadRequestError with what is wrong, worded to follow "line 7"."""
    try:
        return _read(utf8(text), app)
    except UnreadableError as error:
        raise BadRequestError(FAULTS.get(error.why, f"cannot be read ({error.why})")) from None


def utf8(text: str) -> bytes:
    """Of text that was read with `surrogateescape`."""
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise BadRequestError("is not UTF-8: save the file as UTF-8") from None


def _read(body: bytes, app: str) -> GoodLine:
    """Parses the line as a worker would, so that a mistake is reported now instead of becoming a dead letter."""
    if len(body) > limits.BODY_BYTES:
        raise BadRequestError(TOO_LONG)
    parsed = values.parse_exactly(body)
    if _normalize_keys(parsed) | _normalize_numbers(parsed):
        body = values.as_sent(parsed)
    # An envelope's own event_id takes precedence over this hash.
    event_id = sha256(values.as_sent(_in_key_order(parsed))).hexdigest()[:20]
    delivery = Delivery(body, app, event_id=event_id, origin="import")
    address = locate(delivery)
    if address.becomes == "result":
        _check_times(address)
    if address.becomes != "notice":
        fact = read_fact(delivery, address)
        issuer = access_key.issuer_and_month(fact.key)[0] if fact.key and address.becomes == "result" else None
        return GoodLine(delivery._replace(event_id=address.event_id, event_type=fact.event_type), issuer)
    # A worker would keep each of these as a notice, and the document that was meant would never appear.
    if not is_envelope(address.body) or address.event_type == "unknown":
        raise BadRequestError("is neither a result object (`tipo`) nor an envelope (`event_type`, `data`): correct it")
    if (known := EVENT_TYPES.get(address.event_type)) and known.becomes == "result":
        raise BadRequestError(f"wraps {known.name} in an envelope: put the result object itself on the line")
    if address.event_type == signature.VERIFY_EVENT:
        raise BadRequestError("is TF Fiscal's test of a URL, and no event: remove it")
    return GoodLine(delivery._replace(event_id=address.event_id, event_type=address.event_type))


def _normalize_keys(body: Json) -> bool:
    """Takes the prefix and the spaces out of each access key, in place. Returns whether any key changed."""
    holder, names = (data_of(body), _ENVELOPE_KEYS) if is_envelope(body) else (body, _RESULT_KEYS)
    is_changed = False
    for name in names:
        if isinstance(given := holder.get(name), str):
            if _is_rounded(given):
                raise BadRequestError(
                    f"has a `{name}` that a spreadsheet has rounded: export it again, with that column as text"
                )
            if (key := access_key.from_pasted(given)) and key != given:
                holder[name], is_changed = key, True
    return is_changed


def _normalize_numbers(body: Json) -> bool:
    """A spreadsheet writes the id 7001 as 7001.0, which would name another document. Returns whether any changed."""
    is_changed = False
    for name in _WHOLE_NUMBERS.intersection(body):
        if _is_number(given := body[name]) and (whole := _ends_in_point_zero(given)):
            body[name], is_changed = type(given)(whole[1]), True
    return is_changed


def _is_number(value: object) -> bool:
    """`parse_exactly` gives a number as a subclass of str."""
    return isinstance(value, str) and type(value) is not str


def _is_rounded(key: str) -> bool:
    """Whether the key went through a floating-point number, which keeps only its first 15 to 17 digits."""
    if _is_scientific(key.strip()):
        return True
    digits = re.sub(r"[.,]0{1,2}$|[\s.,]", "", key)
    if not (digits.isdecimal() and 43 <= len(digits) <= 50):
        return False
    # The rest is then written as zeros, or as the float's exact value. No real key is like either.
    return not digits[17:].strip("0") or int(float(digits)) == int(digits)


def _check_times(address: Address) -> None:
    """A worker drops a time that it cannot read, and orders events without it. An import can refuse the line."""
    for name in (KINDS[address.names[0]].prefix + ending for ending in _TIMES):
        try:
            if given := address.body.get(name):
                datetime.fromisoformat(given)
        except (TypeError, ValueError):
            raise BadRequestError(f"has an unreadable `{name}`: write it like 2026-12-10T15:00:00-03:00") from None


def _in_key_order(value: object) -> object:
    if isinstance(value, dict):
        return {name: _in_key_order(value[name]) for name in sorted(value)}
    return [_in_key_order(item) for item in value] if isinstance(value, list) else value
