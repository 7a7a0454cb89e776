"""The whole job in Quix Streams, with our library's reader, fold and records, and default settings.

A subject's rows are one list in its state. For documents with a few events that is the cheapest
form: one read and one write each. The access-key join follows streams/processor/join.py.
"""

import os
from typing import Any, NamedTuple

import orjson
from quixstreams import Application, State, message_context
from quixstreams.models.serializers import Serializer

from fiscalstream import subjects
from fiscalstream.delivery import Delivery
from fiscalstream.lifecycle import events
from fiscalstream.lifecycle.fold import claims_key, fold_for, merged
from fiscalstream.tffiscal.reader import read_fact, read_notice
from fiscalstream.tffiscal.routing import locate
from fiscalstream.tffiscal.values import UnreadableError, Why
from fiscalstream.times import from_millis

PREFIX = os.environ["FISCALSTREAM_TOPIC_PREFIX"]
NAMES = ["fiscalstream-" + name.replace("_", "-") for name in Delivery._fields[1:]]
CLOUD_EVENT = [("content-type", b"application/cloudevents+json")]
HOP = "fiscalstream-hop"


class Output(NamedTuple):
    topic: Any
    key: str
    value: bytes
    headers: list[tuple[str, bytes]]


class OutputValue(Serializer):
    def __call__(self, value: Output, ctx: Any) -> bytes:
        return value.value


app = Application(
    os.environ["FISCALSTREAM_KAFKA_BOOTSTRAP"], consumer_group=PREFIX, auto_offset_reset="earliest", state_dir=PREFIX
)
DELIVERIES, STATUS, NOTICES, DEAD_LETTERS = (
    app.topic(f"{PREFIX}.{name}", value_deserializer="bytes", key_serializer="str", value_serializer=OutputValue())
    for name in ("deliveries", "status", "notices", "dead-letters")
)


def hop(key: str, delivery: Delivery, kind: str, subject: str) -> Output:
    headers = [(name, value.encode()) for name, value in zip(NAMES, delivery[1:], strict=True) if value]
    return Output(DELIVERIES, key, delivery.body, [*headers, (HOP, f"1:{kind}:{subject}".encode())])


def process(body: bytes, key: bytes, timestamp: int, headers: Any, state: State) -> list[Output]:
    given = {name: text.decode() for name, text in headers}
    delivery = Delivery(body, *[given.get(name, "") for name in NAMES])
    _, kind, sender = given.get(HOP, "1::").split(":", 2)
    try:
        return decide(key.decode(), delivery, kind, sender, timestamp, state)
    except UnreadableError as error:
        return [Output(DEAD_LETTERS, key.decode(), body, [*headers, ("fiscalstream-reason", error.why.encode())])]


def decide(key: str, delivery: Delivery, kind: str, sender: str, timestamp: int, state: State) -> list[Output]:
    address, rows = locate(delivery), state.get("rows", [])

    def write(row_type: str, name: str, record: bytes | None) -> None:
        row = [row_type, name, record and record.decode(), delivery.body.decode(), delivery[1:]]
        state.set("rows", [*rows, [*row, message_context().offset, timestamp]])

    if address.becomes == "notice":
        if rows:
            return []
        record = events.notice(key, delivery, read_notice(delivery, address))
        write("notice", address.event_id, record)
        return [Output(NOTICES, key, record, CLOUD_EVENT)]

    fact = read_fact(delivery, address)
    row_type, name = (
        ("claim", sender)
        if kind == "claim"
        else ("taken", f"{sender} {fact.event_id}")
        if kind == "fact"
        else ("event", fact.event_id)
    )
    for row in rows:
        if row[0] == row_type and row[1] == name:
            if kind == "claim":
                return [hop(sender, delivery, "claimed", key)]
            if fact_in(row).claim != fact.claim:
                raise UnreadableError(Why.CONFLICTING_EVENT)
            return []
    if not kind and fact.key and claims_key(address.names[0], fact):
        return [hop(subjects.of_key(delivery.app, fact.key), delivery, "claim", key)]

    claimants = [row[1] for row in rows if row[0] == "claim"]
    published = [row[2] for row in rows if row[2]]
    last = orjson.loads(published[-1])["data"]["document"] if published else None
    if kind == "claim":
        document = merged(last, sender) if last and not claimants else None
        hops = [hop(sender, delivery_in(row), "fact", key) for row in rows if row[0] == "event"]
        hops.append(hop(sender, delivery, "claimed", key))
    elif claimants:
        document, hops = None, [hop(claimant, delivery, "fact", key) for claimant in claimants]
    else:
        fold = fold_for(key, subjects.parse(key))
        for row in rows:
            fold.add(fact_in(row))
        fold.add(fact)
        document, hops = fold.state(), []
    cause = events.Cause(fact.event_id, fact.event_type, delivery.origin)
    record = events.next_version(last, document, cause, delivery, from_millis(timestamp)) if document else None
    write(row_type, name, record)
    return [Output(STATUS, key, record, CLOUD_EVENT), *hops] if record else hops


def delivery_in(row: list[Any]) -> Delivery:
    return Delivery(row[3].encode(), *row[4])


def fact_in(row: list[Any]) -> Any:
    delivery = delivery_in(row)
    return read_fact(delivery, locate(delivery))


frame = app.dataframe(DELIVERIES).apply(process, stateful=True, metadata=True, expand=True)
frame = frame.set_headers(lambda output, *_: output.headers)
frame.to_topic(lambda output, *_: output.topic, key=lambda output: output.key)
app.run()
