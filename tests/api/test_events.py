"""History, notices, dead letters and the feed."""

from collections import Counter
from hashlib import sha256
from urllib.parse import urlencode

import orjson
import pytest

from fiscalstream.delivery import Delivery
from tests.api.fake_documents import dead_letter, fake_document, subject_of
from tests.support.stack import AUTH

ISSUER = "30000000000152"


async def history(cluster, subject):
    return [(entry["event_id"], entry["version"]) for entry in await cluster.everywhere(f"/v1/history/{subject}")]


async def test_history_is_in_the_order_applied_with_each_event_once_and_the_version_that_it_caused(cluster):
    note = fake_document("nfce", ISSUER)
    authorized, canceled, rejected = note.result("authorized"), note.result("canceled", 60), note.result("rejected")
    await cluster.deliver(canceled, authorized, canceled, rejected)

    expected = [(canceled.event_id, 1), (authorized.event_id, 2), (rejected.event_id, None)]
    assert await history(cluster, subject_of(note)) == expected
    first = (await cluster.listing(f"/v1/history/{subject_of(note)}"))[0]
    assert (first["event_type"], first["origin"]) == ("nfce.canceled", "webhook")
    assert first["payload"] == orjson.loads(canceled.body)


async def test_facts_taken_over_come_before_the_claim_which_owns_the_version(cluster):
    note = fake_document("nfe", ISSUER)
    canceled, authorized, verdict = note.cancellation(3600), note.result("authorized"), note.verdict("VALIDATED", 60)
    for webhook in (canceled, authorized, verdict):
        await cluster.deliver(webhook)
    expected = [(canceled.event_id, None), (authorized.event_id, 1), (verdict.event_id, 2)]
    assert await history(cluster, subject_of(note)) == expected


async def notices(cluster, **filters):
    return await cluster.everywhere("/v1/notices?" + urlencode(filters))


@pytest.mark.parametrize("name", [None, "app", "event_type", "document_id", "access_key"])
async def test_notices_are_those_of_their_topic_under_each_filter(cluster, name):
    def in_order(items):
        return sorted(items, key=lambda notice: (notice["app"], notice["event_id"]))

    truth = {r.key: orjson.loads(r.value)["data"] for r in await cluster.read(cluster.topics.notices)}.values()
    queries = [{name: value} for value in {notice[name] for notice in truth} if value] if name else [{}]
    assert truth
    assert queries
    for query in queries:
        assert in_order(await notices(cluster, **query)) == in_order(n for n in truth if query.items() <= n.items())


async def test_a_payloads_numbers_come_back_digit_for_digit(cluster):
    numbers = b'"key":35261211222333000181550010000000011101234567,"total":10.50,"huge":1e999'
    note = fake_document("nfce", ISSUER)
    result = note.raw("nfce.authorized", note.result("authorized").body[:-1] + b"," + numbers + b"}")
    await cluster.deliver(result, note.raw("price.set", b'{"event_type":"price.set","data":{%b}}' % numbers))
    for path in ("/v1/notices?event_type=price.set", f"/v1/history/{subject_of(note)}"):
        for worker in cluster.workers:
            async with cluster.http.get(worker.url + path, headers=AUTH) as answer:
                assert numbers in await answer.read()


async def test_dead_letters_are_listed_once_with_their_reason_and_offset(cluster):
    note = fake_document("nfce", ISSUER)
    unknown, garbage = dead_letter(note), note.raw("nfce.authorized", b"\xff<html>")
    await cluster.deliver(unknown, garbage, unknown, app="lab")

    letters = {letter["event_id"]: letter for letter in await cluster.everywhere("/v1/dead-letters?app=lab")}
    assert {name: letter["reason"] for name, letter in letters.items()} == {
        unknown.event_id: "unknown_status",
        garbage.event_id: "not_json",
    }
    letter = letters[garbage.event_id]
    bodies = {(r.partition, r.offset): r.value for r in await cluster.read(cluster.topics.deliveries)}
    assert bodies[letter["partition"], letter["offset"]] == garbage.body
    assert await cluster.everywhere(f"/v1/dead-letters?id={sha256(garbage.body).hexdigest()}") == [letter]
    published = {record.value for record in await cluster.read(cluster.topics.dead_letters)}
    assert len(await cluster.everywhere("/v1/dead-letters")) == len(published) > 2


async def feed(cluster):
    first, second = [(await cluster.view("/v1/feed", worker))[1] for worker in cluster.workers]
    assert first == second
    return first


def last_events(said):
    return {(event["app"], event["event_type"]): event["received_at"] for event in said["last_events"]}


def arrivals(said):
    return sum(hour["events"] for hour in said["hourly"])


async def test_the_feed_counts_new_webhooks_but_no_repeat_hop_or_import(cluster):
    note, other = fake_document("nfe", ISSUER), fake_document("nfe", ISSUER)
    webhooks = [note.cancellation(3600), note.result("authorized"), note.email()]
    before = await feed(cluster)
    await cluster.deliver(*webhooks)
    after = await feed(cluster)

    assert arrivals(after) == arrivals(before) + 3
    entries = await cluster.listing(f"/v1/history/{subject_of(note)}") + await notices(cluster, document_id=note.id)
    assert len(entries) == 3
    assert last_events(after) == last_events(before) | {("shop", e["event_type"]): e["received_at"] for e in entries}

    imported = other.result("authorized")
    await cluster.publish(Delivery(imported.body, "shop", imported.event_type, imported.event_id, origin="import"))
    await cluster.deliver(*webhooks)
    assert [entry["origin"] for entry in await cluster.listing(f"/v1/history/{subject_of(other)}")] == ["import"]
    assert (last_events(await feed(cluster)), arrivals(await feed(cluster))) == (last_events(after), arrivals(after))


async def test_the_feeds_totals_are_those_of_the_topics(cluster):
    said = await feed(cluster)
    documents = (await cluster.documents()).values()
    counts = Counter((d["app"], d["kind"], d["status"]) for d in documents if d["status"] != "merged")
    assert {(c["app"], c["kind"], c["status"]): c["documents"] for c in said["documents"]} == counts
    assert said["notices"] == len({record.key for record in await cluster.read(cluster.topics.notices)})
    assert said["dead_letters"] == len({record.value for record in await cluster.read(cluster.topics.dead_letters)})
    assert said["lag"] == 0
