"""Documents made to order: any issuer, number and time. And the day that every test starts from."""

from datetime import UTC, datetime
from itertools import count
from random import Random

import orjson

from fiscalstream import simulator
from fiscalstream.simulator.fake_document import FakeDocument

DAY = simulator.day(120, seed=3)
_serials, _event_ids, _chance = count(500_000), count(1960000000000000), Random(5)


def fake_document(kind, tax_id, number=1, issued="2025-03-10T15:00:00Z", company="9001"):
    issued = datetime.fromisoformat(issued) if isinstance(issued, str) else issued
    issued = issued.astimezone(UTC).replace(microsecond=0)
    return FakeDocument(kind, company, tax_id, next(_serials), issued, count(number), _event_ids, _chance)


def subject_of(one):
    return f"shop/{one.kind}/{one.company_id}/{one.id}"


def dead_letter(one, status="Inventada"):
    return one.raw("nfce.authorized", orjson.dumps(orjson.loads(one.result("authorized").body) | {"nfeStatus": status}))


async def play_a_day(stack):
    await stack.play(DAY.webhooks)
    await stack.play(simulator.day(40, seed=4, app="lab").webhooks, app="lab")
    await stack.deliver(dead_letter(fake_document("nfce", "10000000000145")))
