"""What a delivery is about: as much reading as its Kafka key needs, and no more."""

from dataclasses import dataclass
from typing import Literal

from fiscalstream import subjects
from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle import actions, reports
from fiscalstream.tffiscal import values
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, kind_named
from fiscalstream.tffiscal.values import Json, RoundedError, UnreadableError, Why, identifier, text

_KEY_FIELDS = {"invoice.canceled": "chave", "invoice.verify.completed": "chaveAcesso"}


@dataclass(slots=True)
class Address:
    """`names` is (kind, company, id) for a result, (access key,) for a keyed event, and empty otherwise."""

    key: str
    becomes: Literal["result", "keyed", "notice", "report", "action"]
    names: tuple[str, ...]
    event_id: str
    event_type: str
    body: Json
    report: reports.Report | None = None


def locate(delivery: Delivery, *, exactly: bool = False) -> Address:
    """Raises UnreadableError where the delivery names nothing."""
    if delivery.origin == reports.ORIGIN:
        return _locate_report(delivery)
    if delivery.origin == actions.ORIGIN:
        action = actions.parse(delivery.body)
        return Address(action.key, "action", (), action.id, f"fiscalstream.{action.type}", {})
    try:
        return _locate(delivery, (values.parse_exactly if exactly else values.parse)(delivery.body))
    except RoundedError:
        return locate(delivery, exactly=True)


def key_for(delivery: Delivery) -> str:
    """The key under which a delivery and all its repeats are written. Never raises."""
    try:
        return locate(delivery).key
    except Exception:  # even a bug in the reader: the worker will make it a dead letter
        return hash_key(delivery)


def hash_key(delivery: Delivery) -> str:
    return subjects.join(delivery.app, delivery.body_hash())


def data_of(body: Json) -> Json:
    data = body.get("data")
    return data if type(data) is dict else {}


def is_envelope(body: Json) -> bool:
    return "data" in body and not body.get("tipo")


def _locate(delivery: Delivery, body: Json) -> Address:
    app, tipo = delivery.app, body.get("tipo")
    if not app:
        raise UnreadableError(Why.MISSING_APP)
    own_id = own_type = None
    if not tipo:
        version = body.get("version")
        if version not in (None, "") and (text(version) or "").partition(".")[0] != "1":
            raise UnreadableError(Why.UNSUPPORTED_VERSION)
        own_id, own_type = identifier(body.get("event_id")), identifier(body.get("event_type"))
    event_id = own_id or identifier(delivery.event_id) or delivery.body_hash()
    event_type = own_type or identifier(delivery.event_type) or ""

    if tipo and not event_type.startswith("nfse.inbound."):
        kind = kind_named(tipo)
        if kind is None:
            raise UnreadableError(Why.UNKNOWN_KIND)
        company = _required(body.get("empresaId"), Why.MISSING_COMPANY)
        names = kind.name, company, _required(body.get(kind.prefix + "Id"), Why.MISSING_ID)
        return Address(subjects.join(app, *names), "result", names, event_id, event_type, body)
    if event_type in _KEY_FIELDS:
        key = _required(data_of(body).get(_KEY_FIELDS[event_type]), Why.MISSING_KEY)
        return Address(subjects.of_key(app, key), "keyed", (key,), event_id, event_type, body)
    known = EVENT_TYPES.get(event_type)
    if known and known.becomes == "result" and not is_envelope(body):
        raise UnreadableError(Why.UNKNOWN_KIND)
    return Address(subjects.join(app, event_id), "notice", (), event_id, event_type or "unknown", body)


def _locate_report(delivery: Delivery) -> Address:
    if not delivery.app:
        raise UnreadableError(Why.MISSING_APP)
    report, event_id = reports.parse(delivery.body), identifier(delivery.event_id) or delivery.body_hash()
    key = reports.key_of(delivery.app, report)
    return Address(key, "report", (), event_id, f"fiscalstream.{report.type}", {}, report)


def _required(value: object, why: Why) -> str:
    found = identifier(value)
    if found is None:
        raise UnreadableError(why)
    return found
