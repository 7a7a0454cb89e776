"""A seeded fuzz of the ingress's headers and the delivery reader: python -m tests.fuzz [INPUTS [SEED]].

Each input is an HTTP request's bytes. It goes through aiohttp's parser, the ingress, the Kafka
record's encoding, the agent and the store, and must end as exactly one known outcome.
"""

import asyncio
import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from types import SimpleNamespace

from aiohttp.http_exceptions import HttpProcessingError
from aiohttp.http_parser import HttpRequestParser

from fiscalstream import logs, simulator
from fiscalstream.models import NoticeEvent, StatusEvent
from fiscalstream.settings import AppSettings
from fiscalstream.tffiscal import signature
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream.tffiscal.reader import read_fact
from fiscalstream.tffiscal.routing import locate
from fiscalstream.tffiscal.values import UnreadableError
from ingress.receiver import Receiver
from ingress.verify import Credentials
from tests.support.table import TOPICS, Table

_ROUND = 2000
_VALUES = [
    *(b"null", b"true", b'""', b"0", b"-1", b"1.5", b"1e999", b"9" * 44, b"9" * 5000),
    *(b"[]", b"{}", b"[{}]", b"[1e999]"),
    *(rb'"\ud800"', rb'"\u0000"', rb'"a/b%2F.."', b'"%s"' % (b"x" * 300)),
    *(b"[" * 95 + b"]" * 95, b"[" * 2000 + b"]" * 2000),
    *(b'"0001-01-01T00:00:00+23:59"', b'"9999-12-31T23:59:59-23:59"', b'"0002-01-01"', b'"2026-12-10T24:00:00Z"'),
    *(b'"NFS-e"', b'"nf-e"', b'"Cancelada"', b'"Substituida"', b'"invoice.canceled"', '"²³ İß"'.encode(), b'"204 -"'),
]  # fmt: skip
_HEADER_VALUES = [
    b"",
    b" ",
    b"\xff\xfe",
    "é²".encode(),
    b"9" * 5000,
    b"a/b",
    b"-1",
    b"\x00",
    b"a\r\nb",
    b"webhook.verify",
]
_HEADER_VALUES += [name.encode() for name in EVENT_TYPES]


def mutated_body(chance, body):
    draw = chance.random()
    if draw < 0.7:  # still JSON, with odd values or missing fields
        parsed, odd = json.loads(body), []
        for _ in range(chance.randint(1, 3)):
            holder = parsed["data"] if isinstance(parsed.get("data"), dict) and chance.random() < 0.7 else parsed
            name = chance.choice([*holder, "tipo", "version"])
            holder[name] = f"@{len(odd)}@"
            odd.append(chance.choice(_VALUES))
            if chance.random() < 0.2:
                del holder[name]
        body = json.dumps(parsed).encode()
        for n, value in enumerate(odd):
            body = body.replace(b'"@%d@"' % n, value)
    elif draw < 0.95:
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(body) + 1)
            body = body[:start] + chance.randbytes(chance.randint(0, 2)) + body[start + chance.choice([0, 1, 9, 999]) :]
    return body


def request_bytes(chance, webhook):
    webhook = webhook._replace(body=mutated_body(chance, webhook.body))
    headers = [(name.encode(), value.encode()) for name, value in webhook.headers("secret", token="token").items()]
    for _ in range(chance.choice([0, 0, 1, 1, 3])):
        name, _ = headers.pop(chance.randrange(len(headers)))
        headers += [(name, chance.choice(_HEADER_VALUES)) for _ in range(chance.choice([0, 1, 1, 2]))]
    head = b"".join(b"%s: %s\r\n" % header for header in headers)
    return b"POST /webhooks/shop HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%s\r\n%s" % (
        len(webhook.body),
        head,
        webhook.body,
    )


def parsed_request(raw):
    protocol = SimpleNamespace(_reading_paused=False, resume_reading=lambda **_: None, connected=True)
    ((message, content),), _, _ = HttpRequestParser(protocol, asyncio.get_running_loop(), 2**20).feed_data(raw)
    return SimpleNamespace(
        path=message.path, method=message.method, headers=message.headers, content=content, content_length=None
    )


class Kept(list):
    async def store(self, delivery):
        self.append(delivery)
        return "published"

    async def put(self, attempt):
        return "kept" if all(field.encode() is not None for field in attempt.delivery[1:]) else None  # as SQLite must


def outcome_of(delivery):
    with suppress(UnreadableError):
        address = locate(delivery)
        return "notice" if address.becomes == "notice" else read_fact(delivery, address) and "fact"
    return "dead letter"


async def one_round(seed, inputs, directory):
    chance, outcomes, kept = Random(seed), Counter(), Kept()
    receiver = Receiver({"shop": Credentials(AppSettings(secret="secret", token="token"))}, kept, kept, kept)
    samples = simulator.day(32, seed=seed).webhooks + simulator.day(32, seed=seed, first=100).webhooks
    for _ in range(inputs):
        try:
            request = parsed_request(request_bytes(chance, chance.choice(samples)))
        except HttpProcessingError:
            outcomes["refusal"] += 1
            continue
        before, status = len(kept), (await receiver(request)).status
        is_test = request.headers.get(signature.EVENT) == signature.VERIFY_EVENT
        assert status in (200, 202, 401), status
        assert (len(kept) > before) == (status == 200 and not is_test)
        if len(kept) == before:
            outcomes[{200: "test delivery", 202: "quarantine", 401: "refusal"}[status]] += 1

    table = Table(directory)
    await table.run(*kept)
    table.store.close()
    assert "internal_error" not in table.reasons(), f"seed {seed}"
    dead = {record.value for record in table.read(TOPICS.dead_letters)}
    for delivery in kept:
        outcomes[outcome := outcome_of(delivery)] += 1
        assert outcome != "dead letter" or delivery.body in dead, f"seed {seed}"
    for model, topic in ((StatusEvent, TOPICS.status), (NoticeEvent, TOPICS.notices)):
        for record in table.read(topic):
            model.model_validate(json.loads(record.value, parse_int=lambda digits: int(digits[:99])))
    table.start()  # every row can be restored
    table.store.close()
    return outcomes


async def fuzz(inputs, seed=0):
    outcomes = Counter()
    for done in range(0, inputs, _ROUND):
        with tempfile.TemporaryDirectory() as directory:
            outcomes += await one_round(seed * 1_000_000_000 + done, min(_ROUND, inputs - done), Path(directory))
    assert outcomes.total() == inputs
    return outcomes


if __name__ == "__main__":
    logs.configure("ERROR")
    began, (inputs, seed) = time.monotonic(), [*map(int, sys.argv[1:]), *(1_000_000, 1)[len(sys.argv) - 1 :]]
    print(f"{inputs} inputs, no crash: {dict(asyncio.run(fuzz(inputs, seed)))} in {time.monotonic() - began:.0f} s")
