"""JSON Lines of result objects and envelopes, as deliveries of origin `import`."""

import io
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from typing import BinaryIO, NamedTuple

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError
from fiscalstream.tffiscal import signature, values
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import Address, is_envelope, locate
from fiscalstream.tffiscal.values import UnreadableError, Why
from fiscalstream.times import from_millis

_ONE_TO_A_LINE = "put one whole object on each line, in UTF-8 (`jq -c` does that, and `jq -c '.[]'` for an array)"
_TOO_LONG = f"is over {limits.BODY_BYTES // 1024} KiB: {_ONE_TO_A_LINE}"
_TIMES = ("DataEmissao", "DataAutorizacao", "AtualizadoEm")
_FAULTS = {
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


class BadLine(NamedTuple):
    number: int
    fault: str

    def __str__(self) -> str:
        return f"line {self.number} {self.fault}"


def read_lines(file: BinaryIO, app: str) -> Iterator[Delivery | BadLine]:
    """One item for each line that is not blank. It never holds more than one body of the file."""
    lines = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape")
    for number, line in enumerate(iter(lambda: lines.readline(limits.BODY_BYTES + 1), ""), 1):
        if len(line.removesuffix("\n")) > limits.BODY_BYTES:
            while line and not line.endswith("\n"):
                line = lines.readline(limits.BODY_BYTES)
            yield BadLine(number, _TOO_LONG)
        elif line := line.strip():
            try:
                yield _delivery(line.encode(), app)
            except UnicodeEncodeError:
                yield BadLine(number, "is not UTF-8: save the file as UTF-8")
            except UnreadableError as error:
                yield BadLine(number, _FAULTS.get(error.why, f"cannot be read ({error.why})"))
            except BadRequestError as error:
                yield BadLine(number, str(error))


def _delivery(body: bytes, app: str) -> Delivery:
    """Parses the line as a worker would, so that a mistake is reported now instead of becoming a dead letter."""
    if len(body) > limits.BODY_BYTES:
        raise BadRequestError(_TOO_LONG)
    # An envelope's own event_id takes precedence over this hash.
    event_id = sha256(values.as_sent(_in_key_order(values.parse_exactly(body)))).hexdigest()[:20]
    now = from_millis(int(datetime.now(UTC).timestamp() * 1000))
    delivery = Delivery(body, app, event_id=event_id, origin="import", received_at=now)
    address = locate(delivery)
    if address.becomes == "result":
        _check_times(address)
    if address.becomes != "notice":
        return delivery._replace(event_id=address.event_id, event_type=read_fact(delivery, address).event_type)
    # A worker would keep each of these as a notice, and the document that was meant would never appear.
    if not is_envelope(address.body) or address.event_type == "unknown":
        raise BadRequestError("is neither a result object (`tipo`) nor an envelope (`event_type`, `data`): correct it")
    if (known := EVENT_TYPES.get(address.event_type)) and known.becomes == "result":
        raise BadRequestError(f"wraps {known.name} in an envelope: put the result object itself on the line")
    if address.event_type == signature.VERIFY_EVENT:
        raise BadRequestError("is TF Fiscal's test of a URL, and no event: remove it")
    return delivery._replace(event_id=address.event_id, event_type=address.event_type)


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
