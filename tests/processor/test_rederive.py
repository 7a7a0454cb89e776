"""After an upgrade, stored documents follow the new rules."""

from contextlib import contextmanager

import orjson
import pytest

from fiscalstream.lifecycle import codes, fields
from streams.processor import rederive
from streams.store import row
from tests.support.build import cancellation, key, result, verdict
from tests.support.table import TOPICS

REFUSED = [result(n, "Autorizada", "nfse", f"S{n}", MotivoStatus="E0840 - x") for n in range(7)]
UNCHANGED = [result(n, "Autorizada", "dce", f"D{n}") for n in range(30)]


@contextmanager
def earlier_rules():
    """Rules that knew no NFS-e codes and no holds, and by which a rejection made no claim."""
    encode = row.Row.encode

    def as_rules_1(self, position):
        self.rules = 1
        return encode(self, position)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row.Row, "encode", as_rules_1)
        patch.setitem(codes.CANCEL_REFUSALS, "nfse", {})
        patch.setattr("streams.processor.join.claims_key", lambda kind, fact: fact.claim == "autorizada" and fact.key)
        patch.setattr("streams.processor.outputs.named_subjects", lambda _: [])
        yield


async def upgrade(table, rounds=100):
    """Runs the comparison as a new owner would, with a new owner for each stretch of it."""
    for _ in range(rounds):
        table.commit()
        table.start()
        for store in [store for store in table.store.values() if rederive.is_due(store)]:
            for hops in rederive.compare(table.installation, store):
                await table.send(hops)
                await table.run()
        if not any(map(rederive.is_due, table.store.values())):
            return


def caused_by_rules(table):
    events = [orjson.loads(record.value) for record in table.read(TOPICS.status)]
    return [event for event in events if event["data"]["cause"]["origin"] == "rules"]


async def test_only_documents_that_differ_get_a_version_and_its_cause_says_why(table, monkeypatch):
    monkeypatch.setattr(rederive, "_SUBJECTS_PER_STEP", 2)
    monkeypatch.setattr(rederive, "_STEPS_PER_CHECKPOINT", 2)
    with earlier_rules():
        await table.run(*REFUSED, *UNCHANGED)
    await upgrade(table)
    assert table.starts > 3, "the comparison never had to go on from a checkpoint"
    published = caused_by_rules(table)
    assert sorted(event["id"] for event in published) == [f"shop/nfse/7001/S{n}@2" for n in range(7)]
    assert {(tuple(e["data"]["changed"]), e["data"]["cause"]["event_type"]) for e in published} == {
        (("clearance", "flags"), "fiscalstream.rules_changed")
    }
    table.start()
    assert not any(map(rederive.is_due, table.store.values()))


async def test_a_new_installation_has_nothing_to_derive_again(table):
    await table.run(*REFUSED)
    assert not any(map(rederive.is_due, table.store.values()))


async def test_a_field_that_is_new_and_null_publishes_nothing_and_reads_as_null(table, monkeypatch):
    with earlier_rules():
        await table.run(*UNCHANGED, verdict(1, key(1), "VALIDATED"))
    monkeypatch.setitem(fields.BLANK, "total", None)
    await upgrade(table)
    await table.run(result(2, "Autorizada", ChaveAcesso=key(1)))  # its claim reads the key's stored document
    assert (caused_by_rules(table), table.reasons()) == ([], [])
    assert table.document("shop/dce/7001/D1")["total"] is None


async def test_a_stored_rejection_claims_its_key_and_takes_all_its_facts_at_once(table):
    with earlier_rules():
        await table.run(result(1, "Negada", ChaveAcesso=key(1)), verdict(2, key(1), "VALIDATED"))
        await table.run(cancellation(3, key(1)))
    await upgrade(table)
    assert [document["status"] for document in table.versions()["shop/nfe/7001/D1"]] == ["rejected", "canceled"]
    assert table.document(f"shop/nfe/{key(1)}")["status"] == "merged"


async def test_a_stored_dead_letter_comes_to_hold_the_document_that_it_names(table):
    later_version = cancellation(2, key(1))
    with earlier_rules():
        await table.run(result(1, "Autorizada", ChaveAcesso=key(1)))
        await table.run(later_version._replace(body=later_version.body.replace(b'"1.0"', b'"2.0"')))
    assert table.document("shop/nfe/7001/D1")["flags"] == []
    await upgrade(table)
    assert table.document("shop/nfe/7001/D1")["flags"] == ["unreadable_event"]
