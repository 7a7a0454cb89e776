import orjson
import pytest

from fiscalstream import limits
from fiscalstream.filters import AttentionFilters
from fiscalstream.kafka import records
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle import books, fold
from fiscalstream.tffiscal.routing import key_for
from streams.processor.outcomes import Ignore
from streams.store.partition import PartitionStore
from tests.support.build import at, cancellation, delivery, envelope, key, result, verdict
from tests.support.table import TOPICS

D1, K1 = "shop/nfe/7001/D1", key(1)
AUTHORIZATION = result(1, "Autorizada", ChaveAcesso=K1)


def statuses(table):
    return {subject: [document["status"] for document in versions] for subject, versions in table.versions().items()}


async def test_a_note_known_to_be_canceled_is_never_published_as_authorized(table):
    await table.run(cancellation(2, K1))
    await table.run(AUTHORIZATION)
    await table.run(verdict(3, K1, "VALIDATED"))
    assert statuses(table) == {D1: ["canceled", "canceled"], f"shop/nfe/{K1}": ["canceled", "merged"]}
    assert table.document(f"shop/nfe/{K1}")["merged_into"] == D1


async def test_every_claimant_gets_the_keys_facts_and_the_key_publishes_nothing(table):
    await table.run(AUTHORIZATION, result(2, "Autorizada", name="D2", ChaveAcesso=K1))
    await table.run(cancellation(3, K1))
    assert statuses(table) == dict.fromkeys((D1, "shop/nfe/7001/D2"), ["authorized", "canceled"])  # noqa: RUF024


async def test_a_record_says_what_changed_and_its_times_never_go_back(table):
    await table.run(result(1, "Negada", MotivoStatus="first"))
    table.clock += 1250
    await table.run(result(2, "Negada", MotivoStatus="second"))
    table.clock -= 5000
    await table.run(result(3, "Autorizada", "nfe"), result(0, "Negada", MotivoStatus="changes nothing"))
    first, second, third = (orjson.loads(record.value) for record in table.read(TOPICS.status))
    assert (second["id"], second["type"]) == (f"{D1}@2", "fiscalstream.document.updated")
    assert (second["data"]["previous_status"], second["data"]["changed"]) == ("rejected", ["reason"])
    assert (third["type"], third["data"]["changed"]) == (
        "fiscalstream.status.changed",
        ["clearance", "reason", "status"],
    )
    times = [
        (e["data"]["document"]["updated_at"], e["data"]["document"]["status_since"]) for e in (first, second, third)
    ]
    start, later = "2026-12-11T14:40:00Z", "2026-12-11T14:40:01.250Z"
    assert times == [(start, start), (later, start), (later, later)]


async def test_of_two_bodies_under_one_id_the_first_stands_and_another_status_is_one_dead_letter(table):
    await table.run(result(1, "Negada", MotivoStatus="first"), result(1, "Negada", MotivoStatus="second"))
    await table.run(AUTHORIZATION, AUTHORIZATION)
    await table.run(AUTHORIZATION)
    published = [(document["reason"]["message"], document["flags"]) for document in table.versions()[D1]]
    assert published == [("first", []), ("first", ["unreadable_event"])]
    assert table.reasons() == ["conflicting_event"]


@pytest.mark.parametrize(
    "second", [result(1, "Autorizada", ChaveAcesso=key(2)), result(1, "Autorizada"), result(1, "Negada")]
)
async def test_the_first_body_stands_while_its_claim_is_under_way(table, second):
    await table.run(AUTHORIZATION, second)
    document = table.document(D1)
    assert (document["status"], document["access_key"], document["other_keys"]) == ("authorized", K1, [])
    assert table.reasons() == ["conflicting_event"] * (b"Negada" in second.body)


async def test_a_rejection_and_a_verdict_on_its_key_are_one_document(table):
    await table.run(verdict(2, K1, "VALIDATED"))
    await table.run(result(1, "Negada", MotivoStatus="204 - x", ChaveAcesso=K1))
    assert statuses(table) == {D1: ["authorized"], f"shop/nfe/{K1}": ["authorized", "merged"]}


async def test_an_id_takes_keys_up_to_the_limit_and_rejected_ones_do_not_count(table, monkeypatch):
    monkeypatch.setattr(limits, "KEYS_PER_DOCUMENT", 3)
    await table.run(*[result(n, "Negada", ChaveAcesso=key(n)) for n in range(10, 20)])
    await table.run(*[result(n, "Cancelada", ChaveAcesso=key(n)) for n in range(1, 6)])
    document = table.document(D1)
    assert (len(document["other_keys"]), document["flags"]) == (2, ["unreadable_event"])
    assert table.reasons() == ["too_many_keys"] * 2


async def test_a_fault_in_a_rows_index_entries_is_a_dead_letter_and_never_reaches_the_changelog(table, monkeypatch):
    monkeypatch.setattr("fiscalstream.lifecycle.books.entries_of_document", lambda _: 1 / 0)
    await table.run(result(1, "Autorizada", "dce"))
    table.start()
    assert (table.reasons(), table.versions()) == (["internal_error"], {})


async def test_such_a_fault_costs_no_other_record_of_its_batch_or_of_its_key(table, monkeypatch):
    entries = books.entries_of_document
    monkeypatch.setattr(books, "entries_of_document", lambda one: 1 / 0 if one["number"] == "13" else entries(one))
    await table.run(
        result(1, "Autorizada", "dce", "A"),
        result(2, "Autorizada", "dce", "B", Numero="13"),
        result(3, "Cancelada", "dce", "B", Numero=None),
        result(4, "Autorizada", "dce", "C"),
    )
    table.start()
    assert table.reasons() == ["internal_error"]
    assert {subject[-1]: found for subject, found in statuses(table).items()} == {
        "A": ["authorized"],
        "B": ["canceled"],
        "C": ["authorized"],
    }


async def test_a_fault_in_an_attention_entry_stops_no_worker_and_hides_no_document(table, monkeypatch):
    monkeypatch.setattr("streams.store.attention_index.dismissed", lambda *_: 1 / 0)
    await table.run(result(1, "Negada", "dce"))
    table.store.commit()
    table.start()
    (entry,) = await table.listed("attention", AttentionFilters)
    assert (entry["why"], entry["document"]["status"]) == ("flagged", "rejected")


async def test_a_dead_letter_is_the_delivery_as_it_came_and_does_not_mark_its_id_as_seen(table):
    bad = result(1, "Inventada")
    await table.run(bad, AUTHORIZATION)
    (dead,) = table.read(TOPICS.dead_letters)
    assert (dead.key, dead.value, dead.headers[:-3]) == (D1.encode(), bad.body, records.headers_of(bad))
    assert dict(dead.headers)["fiscalstream-offset"] == b"0"
    assert statuses(table) == {D1: ["authorized"]}


async def test_a_notice_is_published_once(table):
    await table.run(*[envelope("a/b", "mdfe.closed", novo=True)] * 2)
    await table.run(envelope("a/b", "mdfe.closed", novo=False))
    (notice,) = table.read(TOPICS.notices)
    assert (notice.key, orjson.loads(notice.value)["data"]["payload"]) == (b"shop/a%2Fb", {"novo": True})


@pytest.mark.parametrize("wrong", [b"shop/nfe/7001/OTHER", None, b"\xff", D1.encode()])
async def test_a_record_under_the_wrong_key_or_in_the_wrong_partition_is_forwarded(table, wrong):
    for partition in table.partitions:
        table.append(TOPICS.deliveries, partition, wrong, AUTHORIZATION.body, records.headers_of(AUTHORIZATION))
    await table.run()
    assert statuses(table) == {D1: ["authorized"]}
    assert len(table.read(TOPICS.status)) == 1


async def test_a_strangers_records_stop_nothing(table):
    table.append(TOPICS.deliveries, 0, b"tombstone", None, [])
    table.append(TOPICS.deliveries, 0, None, AUTHORIZATION.body, [("fiscalstream-received-at", b"\xff"), ("x", None)])
    await table.run(AUTHORIZATION)
    assert (table.reasons(), statuses(table)) == (["missing_app"], {D1: ["authorized"]})


async def test_a_fault_in_the_rules_costs_one_dead_letter_and_leaves_no_trace_in_the_document(table, monkeypatch):
    describe = fold.describe
    monkeypatch.setattr(
        fold, "describe", lambda b, status, *rest: 1 / 0 if status == "canceled" else describe(b, status, *rest)
    )
    await table.run(result(1, "Negada"), result(2, "Cancelada"), result(3, "Autorizada"))
    assert (table.reasons(), statuses(table)) == (["internal_error"], {D1: ["rejected", "rejected", "authorized"]})


async def test_a_record_that_would_be_too_large_is_a_dead_letter(table, monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 2000)
    await table.run(
        result(1, "Negada", MotivoStatus="x" * 2000, DataEmissao=at(12)), result(2, "Negada", MotivoStatus="y")
    )
    assert table.reasons() == ["too_large"]
    assert table.document(D1)["reason"]["message"] == "y"


async def test_a_document_takes_events_up_to_the_limit_and_still_knows_its_duplicates(table, monkeypatch):
    assert limits.EVENTS_PER_DOCUMENT >= 10_000
    monkeypatch.setattr(limits, "EVENTS_PER_DOCUMENT", 30)
    attempts = [result(n, "Negada", MotivoStatus=f"attempt {n}", ChaveAcesso=key(n)) for n in range(1, 32)]
    for attempt in [*attempts, attempts[0]]:
        await table.run(attempt)
    assert table.reasons() == ["too_many_events"]
    assert (table.document(D1)["version"], table.document(D1)["flags"]) == (31, ["unreadable_event"])


async def test_a_large_document_is_not_read_from_the_store_for_each_event(table, monkeypatch):
    await table.run(*[result(n, "Negada", MotivoStatus=str(n)) for n in range(20)])
    monkeypatch.setattr(PartitionStore, "rows", None)
    await table.run(result(21, "Autorizada"))
    assert table.document(D1)["version"] == 21


async def test_a_replay_by_other_rules_sends_the_old_bytes_and_loses_nothing(table, monkeypatch):
    notice, unreadable = envelope(5, "email.sent"), delivery(b"{")
    await table.run(result(1, "Negada"), notice, unreadable)
    before = [table.read(topic) for topic in (TOPICS.status, TOPICS.notices, TOPICS.dead_letters)]
    monkeypatch.setattr("streams.processor.inputs.locate", lambda _: 1 / 0)
    table.start()
    await table.run()
    for topic, (first,) in zip((TOPICS.status, TOPICS.notices, TOPICS.dead_letters), before, strict=True):
        assert [record[2:] for record in table.read(topic)] == [first[2:]] * 2


async def test_what_an_earlier_release_passed_over_is_applied_after_the_rows_that_exist(table, monkeypatch):
    passed_over = result(1, "Cancelada")
    with monkeypatch.context() as earlier:
        earlier.setattr("streams.processor.processor.decide", lambda *_: Ignore())
        await table.run(passed_over)
    await table.run(result(2, "Negada"))
    table.start()
    await table.run()
    assert statuses(table) == {D1: ["rejected", "canceled"]}


async def test_a_resolved_hop_for_no_dead_letter_writes_nothing(table):
    table.put(AUTHORIZATION, key=key_for(AUTHORIZATION), hop=Hop(HopKind.RESOLVED))
    await table.run()
    assert table.read(TOPICS.rows) == []
