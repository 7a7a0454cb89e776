"""An event that cannot be read holds its document, until it is resolved."""

from itertools import permutations

import pytest

from fiscalstream import limits
from fiscalstream.filters import DeadLetterFilters
from fiscalstream.kafka import records
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.lifecycle import facts
from tests.support.build import cancellation, delivery, envelope, key, result, verdict
from tests.support.table import TOPICS, Table

D1, K1 = "shop/nfe/7001/D1", key(1)
AUTHORIZATION, CANCELLATION = result(1, "Autorizada", ChaveAcesso=K1), cancellation(2, K1)
UNKNOWN_STATUS = result(2, "EmAnalise", ChaveAcesso=K1)


def changed(one, old, new):
    assert old in one.body
    return one._replace(body=one.body.replace(old, new))


UNREADABLE = {
    "an unknown status": UNKNOWN_STATUS,
    "an unknown verdict": verdict(2, K1, "PERHAPS"),
    "a later version": changed(CANCELLATION, b'"1.0"', b'"2.0"'),
    "an unknown kind": changed(UNKNOWN_STATUS, b"NF-e", b"NF-x"),
    "no company": changed(UNKNOWN_STATUS, b"empresaId", b"empresa"),
    "a body in Latin-1": changed(UNKNOWN_STATUS, b"EmAnalise", "EmAnálise".encode("latin-1")),
    "a body cut short": delivery(UNKNOWN_STATUS.body[:-20]),
    "an event id that is too long": CANCELLATION._replace(body=CANCELLATION.body.replace(b'"2"', b"9" * 300)),
}


def standing(table, subject=D1):
    document = table.document(subject)
    return document["status"], document["clearance"], document["flags"]


async def replay(table, hop=None):
    """As `fiscalstream dead-letters` does it, with the latest."""
    letter = (await table.listed("dead_letters", DeadLetterFilters))[0]
    record = table.logs[TOPICS.deliveries, letter["partition"]][letter["offset"]]
    original, its_hop = records.incoming(record.value, record.headers, 0)
    table.put(original, key=letter["key"], hop=hop or its_hop or Hop(HopKind.FORWARD))
    await table.run()


@pytest.mark.parametrize("name", UNREADABLE)
async def test_it_holds_the_document_in_either_order_until_it_is_dismissed(tmp_path, name):
    for n, order in enumerate(permutations([AUTHORIZATION, UNREADABLE[name]])):
        table = Table(tmp_path / str(n))
        for one in order:
            await table.run(one)
        assert standing(table) == ("authorized", "hold", ["unreadable_event"])
        if order[0] is not AUTHORIZATION:
            assert [document["clearance"] for document in table.versions()[D1]] == ["hold"]
        await replay(table, Hop(HopKind.RESOLVED))
        await table.run(UNREADABLE[name])  # a repeat does not open it again
        assert standing(table) == ("authorized", "release", [])
        assert await table.listed("dead_letters", DeadLetterFilters) == []


async def test_alone_it_makes_no_document(table):
    await table.run(*UNREADABLE.values())
    assert (table.versions(), len(table.reasons())) == ({}, len(UNREADABLE))


async def test_it_holds_a_key_only_document_too(table):
    await table.run(verdict(1, K1, "VALIDATED"), UNREADABLE["a later version"])
    assert standing(table, f"shop/nfe/{K1}") == ("authorized", "hold", ["unreadable_event"])


async def test_a_notice_that_cannot_be_read_holds_nothing(table):
    await table.run(AUTHORIZATION, changed(envelope(2, "email.sent", chave=K1), b'"1.0"', b'"2.0"'))
    assert (table.reasons(), standing(table)) == (["unsupported_version"], ("authorized", "release", []))


@pytest.mark.parametrize("again", [replay, lambda table: table.run(UNKNOWN_STATUS)], ids=["replayed", "sent again"])
async def test_it_is_resolved_once_a_later_release_reads_it(table, monkeypatch, again):
    await table.run(AUTHORIZATION, UNKNOWN_STATUS)
    monkeypatch.setitem(facts.STEPS, "emanalise", facts.CANCEL_REQUEST)
    await again(table)
    assert standing(table) == ("cancel_pending", "hold", [])
    assert await table.listed("dead_letters", DeadLetterFilters) == []


@pytest.mark.parametrize("dies", [CANCELLATION, result(2, "Cancelada", ChaveAcesso=key(2))], ids=["fact", "claim"])
async def test_a_replay_leaves_the_list_only_once_it_takes_effect(table, monkeypatch, dies):
    await table.run(AUTHORIZATION)
    with monkeypatch.context() as earlier:
        earlier.setattr(limits, "RECORD_BYTES", 10)
        await table.run(dies)
        await replay(table)
        assert [letter["reason"] for letter in await table.listed("dead_letters", DeadLetterFilters)] == ["too_large"]
        assert standing(table)[2] == ["unreadable_event"]
    await replay(table)
    assert (await table.listed("dead_letters", DeadLetterFilters), standing(table)[2]) == ([], [])


async def test_a_replayed_result_whose_claim_is_sent_and_then_fails_stays_on_the_list(table, monkeypatch):
    await table.run(UNKNOWN_STATUS)
    monkeypatch.setitem(facts.STEPS, "emanalise", facts.AUTHORIZATION)
    monkeypatch.setattr(limits, "RECORD_BYTES", 10)
    await replay(table)
    assert len(await table.listed("dead_letters", DeadLetterFilters)) == 1
