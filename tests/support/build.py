"""Small deliveries with only the fields that a test is about."""

import orjson

from fiscalstream.delivery import Delivery
from fiscalstream.simulator import Webhook
from fiscalstream.tffiscal.access_key import check_digit
from fiscalstream.tffiscal.catalogue import KINDS

RECEIVED = "2026-12-10T18:00:00Z"


def at(hour):
    return f"2026-12-10T{hour:02}:00:00Z"


ISSUER = "11222333000181"


def key(number, kind="nfe", issuer=ISSUER, month="2612", state="35", noise=42):
    if kind == "nfse":
        return f"{state}5030822{issuer}{number:013}{month}0000000017"
    head = f"{state}{month}{issuer}{KINDS[kind].model}001{number:09}1{noise:08}"
    return head + check_digit(head)


def delivery(body, event_id="1", event_type="", **more):
    raw = body if isinstance(body, bytes) else orjson.dumps(body)
    return Delivery(raw, "shop", event_type, str(event_id), received_at=RECEIVED)._replace(**more)


def result(event_id, status, kind="nfe", name="D1", company="7001", **fields):
    """`fields` are named without their prefix."""
    named = {KINDS[kind].prefix + field: value for field, value in ({"Id": name, "Status": status} | fields).items()}
    return delivery({"tipo": KINDS[kind].tipo, "empresaId": company} | named, event_id)


def envelope(event_id, event_type, time=None, **data):
    head = {"version": "1.0", "event_id": str(event_id), "event_type": event_type, "occurred_at": time}
    return delivery(head | {"data": data}, event_id, event_type)


def cancellation(event_id, access_key, time=None, **data):
    return envelope(event_id, "invoice.canceled", time, chave=access_key, **data)


def verdict(event_id, access_key, outcome, time=None, **data):
    data |= {"chaveAcesso": access_key, "validationStatus": outcome, "verifiedAt": time}
    return envelope(event_id, "invoice.verify.completed", time, **data)


def webhook(one):
    return Webhook(one.event_type, one.event_id, one.body)
