"""From a located delivery to a fact, or to a notice's data."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

import orjson

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle import codes, facts, reports
from fiscalstream.lifecycle.facts import Fact, order_of
from fiscalstream.tffiscal import values
from fiscalstream.tffiscal.access_key import is_well_formed, numbering
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS, Kind, kind_named, type_of_result
from fiscalstream.tffiscal.routing import Address, data_of, is_envelope, locate
from fiscalstream.tffiscal.values import Json, RoundedError, UnreadableError, Why, prose, text
from fiscalstream.times import read_time, write_time

_VERDICTS = {"validated": "validated", "rejected": "rejected", "validation_error": "error"}


def _text_fields(kind: Kind) -> list[tuple[str, str, int]]:
    short = {
        "number": "Numero",
        "series": "Serie",
        "access_key": "ChaveAcesso",
        "authorization_protocol": "NumeroProtocolo",
        "digest": "DigestValue",
        "dps_id": "IdentificacaoDps",
        "substituted_by": "ChaveSubstituta",
    }
    long = {"pdf_url": kind.pdf_field, "xml_url": "LinkXml", "qr_code": "QrCode"}
    return [
        (name, kind.prefix + vendor_name, longest)
        for names, longest in ((short, limits.ID_CHARS), (long, limits.TEXT_CHARS))
        for name, vendor_name in names.items()
    ]


_TEXT_FIELDS = {kind.name: _text_fields(kind) for kind in KINDS.values()}


def read_fact(delivery: Delivery, address: Address) -> Fact:
    """The fact in a result, a keyed event or a report. Raises UnreadableError for an unknown status or verdict."""
    reader: Callable[[Delivery, Address], Fact] = _result
    if address.becomes == "keyed":
        reader = _cancellation if address.event_type == "invoice.canceled" else _verdict
    elif address.report:
        reader = _report
    try:
        fact = reader(delivery, address)
    except RoundedError:
        fact = reader(delivery, locate(delivery, exactly=True))
    fact.received_at = delivery.received_at
    if delivery.origin != "webhook" and (batch := reports.batch_of(delivery)):
        # Several batches may bring different bodies under one event id, and no two facts may tie.
        fact.batch, fact.order = batch, (*fact.order[:-1], fact.claim + delivery.body_hash())
    return fact


def stored_fact(delivery: Delivery) -> Fact | None:
    """The fact in a delivery that was accepted once. None if only an earlier release could read it."""
    try:
        address = locate(delivery)
        return None if address.becomes in ("notice", "action") else read_fact(delivery, address)
    except UnreadableError:
        return None


def may_be_rejection(body: bytes) -> bool:
    """A cheap check without parsing: true for every rejection, and for few other bodies."""
    return b"negada" in body.lower() or b"\\u00" in body


def read_notice(delivery: Delivery, address: Address) -> Json:
    body = values.parse_exactly(delivery.body)
    payload = body["data"] if is_envelope(body) else body
    given = payload if type(payload) is dict else {}
    known = EVENT_TYPES.get(address.event_type)
    kind = kind_named(given.get("tipo_documento") or given.get("tipo"))
    keys = (text(given.get(name)) for name in ("chave", "chaveAcesso", "nfseChaveAcesso"))
    return {
        "app": delivery.app,
        "event_id": address.event_id,
        "event_type": address.event_type,
        "received_at": delivery.received_at,
        "kind": kind.name if kind else known and known.kind,
        "document_id": text(given.get("documento_id")),
        "access_key": next(filter(None, keys), None),
        "payload": orjson.Fragment(values.as_sent(payload)),
    }


def payload_of(body: bytes) -> bytes:
    """A readable body's `data`, or all of it where it has no envelope, as JSON."""
    parsed = values.parse_exactly(body)
    return values.as_sent(parsed["data"] if is_envelope(parsed) else parsed)


def _result(delivery: Delivery, address: Address) -> Fact:
    kind, get = KINDS[address.names[0]], address.body.get
    prefix = kind.prefix
    claim = (text(get(prefix + "Status")) or "").lower()
    step = facts.STEPS.get(claim)
    if step is None:
        raise UnreadableError(Why.UNKNOWN_STATUS)

    fields: Json = {}
    for name, vendor_name, longest in _TEXT_FIELDS[kind.name]:
        value = get(vendor_name)
        if type(value) is str:  # nearly always, and a call for each field shows in the profile
            if 0 < len(value) <= longest:
                fields[name] = value
        elif value is not None and (value := text(value, longest)):
            fields[name] = value
    issued = _put_time(fields, "issued_at", get(prefix + "DataEmissao"))
    if step is facts.CANCELLATION and kind.cancellation_overwrites:
        time = _put_time(fields, "canceled_at", get(prefix + "DataAutorizacao")) or issued
        if "authorization_protocol" in fields:
            fields["cancellation_protocol"] = fields.pop("authorization_protocol")
    else:
        time = _put_time(fields, "authorized_at", get(prefix + "DataAutorizacao")) or issued

    given = get(prefix + "MotivoStatus")
    reason = values.reason(given) if given else None
    if kind.name == "nfse":
        updated = get("nfseAtualizadoEm")
        time = _put_time(fields if step is facts.CANCELLATION else {}, "canceled_at", updated)
        if step is facts.AUTHORIZATION and reason:
            step = facts.CANCEL_REFUSAL
    meaning = None
    if reason and step is facts.REJECTION:
        fields["reason"], meaning = reason, codes.of_rejection(kind.name, reason)
    elif reason and step is facts.CANCEL_REFUSAL:
        fields["cancel_refusal"], meaning = reason, codes.of_cancel_refusal(kind.name, reason)

    key = fields.get("access_key")
    return Fact(
        address.event_id,
        address.event_type or type_of_result(kind.name, claim, is_refusal=step is facts.CANCEL_REFUSAL),
        claim,
        step,
        order_of(time, step, delivery.origin, address.event_id, claim),
        key if key and is_well_formed(kind.name, key) else None,
        fields,
        meaning=meaning,
    )


def _cancellation(delivery: Delivery, address: Address) -> Fact:
    data = data_of(address.body)
    given = {
        "cancellation_protocol": text(data.get("protocolo")),
        "platform_id": text(data.get("invoice_id")),
    }
    fields: Json = {name: value for name, value in given.items() if value}
    time = _put_time(fields, "canceled_at", address.body.get("occurred_at"))
    return _keyed(delivery, address, "canceled by key", facts.CANCELLATION, time, fields, None)


def _verdict(delivery: Delivery, address: Address) -> Fact:
    data = data_of(address.body)
    verdict = _VERDICTS.get((text(data.get("validationStatus")) or "").lower())
    if verdict is None:
        raise UnreadableError(Why.UNKNOWN_VERDICT)
    status, protocol = text(data.get("status")), data.get("protocolo")
    verification: Json = {
        "verdict": verdict,
        "sefaz_status": status,
        "code": text(data.get("cStat")),
        "message": prose(data.get("xMotivo")),
        "reason": prose(data.get("reason")),
        "protocol": text(protocol.get("numero")) if type(protocol) is dict else None,
        "authorized_at": None,
        "events": _events(delivery) if data.get("eventos") else [],
        "verified_at": None,
    }
    _put_time(verification, "authorized_at", data.get("dataAutorizacao"))
    time = _put_time(verification, "verified_at", data.get("verifiedAt"))
    sefaz_says = (status or "").lower()
    step = facts.CANCELLATION if sefaz_says == "cancelada" else None
    return _keyed(delivery, address, f"{verdict} {sefaz_says}", step, time, {}, verification)


def _report(delivery: Delivery, address: Address) -> Fact:
    report, time = address.report, None
    if not isinstance(report, reports.KeyReport):
        raise UnreadableError(Why.MISSING_KEY)
    fields: Json = {}
    if isinstance(report, reports.NoteImported | reports.EventImported):
        if not is_well_formed(report.kind, report.access_key):
            raise UnreadableError(Why.MISSING_KEY)
        time, fields = read_time(report.at), {name: value for name, value in _stated_by(report).items() if value}
    order = order_of(time, None, delivery.origin, address.event_id, report.type)
    by_key = isinstance(report, reports.NoteImported | reports.EventImported)
    key = report.access_key
    return Fact(address.event_id, address.event_type, report.type, None, order, key, fields, by_key, report=report)


def _stated_by(report: reports.NoteImported | reports.EventImported) -> Json:
    fields: Json = {}
    if isinstance(report, reports.NoteImported):
        fields = {"number": numbering(report.access_key).number, "series": report.series}
        _put_time(fields, "issued_at", report.issued_at)
        if report.contents.status != "denied":
            fields["authorization_protocol"] = report.protocol
            _put_time(fields, "authorized_at", report.at)
    elif report.effect == "canceled":
        fields["cancellation_protocol"] = report.protocol
        _put_time(fields, "canceled_at", report.at)
    elif report.effect == "substituted":
        fields["substituted_by"] = report.substituted_by
    return fields


def _events(delivery: Delivery) -> list[Any]:
    """A verdict's `eventos`, as they read back from a stored record; empty where they would not."""
    sent = values.as_sent(data_of(values.parse_exactly(delivery.body))["eventos"])
    try:
        events = orjson.loads(sent)
    except orjson.JSONDecodeError:
        return []
    return events if type(events) is list and len(sent) <= limits.VERDICT_EVENTS_BYTES else []


def _keyed(
    delivery: Delivery,
    address: Address,
    claim: str,
    step: facts.Step | None,
    time: datetime | None,
    fields: Json,
    verification: Json | None,
) -> Fact:
    (key,) = address.names
    order = order_of(time, step, delivery.origin, address.event_id, claim)
    well_formed = key if is_well_formed("nfe", key) else None
    return Fact(address.event_id, address.event_type, claim, step, order, well_formed, fields, True, verification)


def _put_time(fields: Json, name: str, value: Any) -> datetime | None:
    moment = read_time(value)
    if moment is not None:
        is_as_we_write = len(value) == 20 and value[4::3] == "--T::Z"
        fields[name] = value if is_as_we_write else write_time(moment)
    return moment
