"""What a masked restore makes of each record, and what workers then make of those, with lists in place of topics."""

import orjson
import pytest

from fiscalstream.backup.rebatch import Contents
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.filters import DeadLetterFilters, NoticeFilters
from fiscalstream.kafka import records
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.tffiscal.masking import masked
from fiscalstream.tffiscal.routing import key_for
from streams.processor import rederive
from streams.store.masking import AddressMask
from streams.store.row import decode
from tests.support import emails
from tests.support.build import key, result
from tests.support.desk import dismiss
from tests.support.emails import DEAD_LETTERS, HOLDING, NOTICE, NOTICES, SUPPLIERS, as_masked, signed, traces
from tests.support.table import TOPICS, Table

D1 = "shop/nfe/7001/D1"
EMAILS = [signed(one) for one in NOTICES + DEAD_LETTERS]


@pytest.fixture(params=[1, 5], ids=["one partition", "five"])
async def table(tmp_path, request):
    table = Table(tmp_path, request.param)
    await table.run(result(1, "Autorizada", ChaveAcesso=key(1)), SUPPLIERS)
    await table.run(*EMAILS, *EMAILS, masked(DEAD_LETTERS[0]))
    table.put(signed(DEAD_LETTERS[1]), hop=Hop(HopKind.RESOLVED))
    await table.send([rederive._hop(table.installation, key_for(DEAD_LETTERS[2]), HopKind.REDERIVED_ALL)])
    await table.run()
    table.commit()
    yield table
    table.store.close()


def restore_masked(table):
    mask = AddressMask(len(table.partitions))
    for record in table.read(TOPICS.rows):
        mask.scan(record.value)
    for field, rewrite in mask.rewrites().items():
        for n in table.partitions:
            log = table.logs[getattr(TOPICS, field), n]
            log[:] = [one._replace(**rewrite(Contents(one.key, one.value, one.headers))._asdict()) for one in log]
    table.store.close()
    table.start()


def everything(table):
    rows = [repr(decode(record.value)) for record in table.read(TOPICS.rows)]
    return repr([rows, table.logs]).encode()


def public(table):
    return {topic: table.read(topic) for topic in (TOPICS.status, TOPICS.notices, TOPICS.dead_letters)}


async def answers(table):
    notices = await table.listed("notices", NoticeFilters)
    return [table.document(D1), *notices, *await table.listed("dead_letters", DeadLetterFilters)]


async def test_no_trace_is_left_and_the_answers_are_otherwise_the_same(table):
    before = await answers(table)
    assert table.document(D1)["flags"] == ["unreadable_event"]
    assert len(set(traces(*EMAILS).findall(everything(table)))) > len(EMAILS) + len(DEAD_LETTERS)
    restore_masked(table)
    await table.run()
    assert traces(*EMAILS).findall(everything(table)) == []
    assert list(map(as_masked, await answers(table))) == list(map(as_masked, before))
    assert b"vendas@fornecedor" in orjson.dumps(await answers(table))


async def test_a_dismissed_letter_leaves_no_trace_and_its_dismissal_can_still_be_undone(table):
    letters = await table.listed("dead_letters", DeadLetterFilters)
    taken = [await dismiss(table, dead_letter=letter["id"]) for letter in letters]
    table.commit()
    restore_masked(table)
    await table.run()
    assert traces(*EMAILS).findall(everything(table)) == []
    for action in taken:
        await table.desk.undo("dismissals", action.id)
    assert len(await table.listed("dead_letters", DeadLetterFilters)) == len(letters)


async def test_masking_again_changes_nothing(table):
    restore_masked(table)
    once = everything(table)
    restore_masked(table)
    assert everything(table) == once


async def test_a_replay_of_every_delivery_sends_the_restored_records_again(table):
    restore_masked(table)
    restored, rows = public(table), table.read(TOPICS.rows)
    table.committed = {}
    table.store.close()
    table.start()
    await table.run()
    assert table.read(TOPICS.rows) == rows
    for topic, now in public(table).items():
        assert sorted(one[2:] for one in now) == sorted(one[2:] for one in restored[topic] * 2)


async def test_repeats_are_dropped_and_a_dead_letter_can_still_be_dismissed(table):
    restore_masked(table)
    restored = public(table)
    await table.run(masked(NOTICE), NOTICE)
    assert public(table) == restored

    for letter in await table.listed("dead_letters", DeadLetterFilters):
        record = table.logs[TOPICS.deliveries, letter["partition"]][letter["offset"]]
        delivery, _ = records.incoming(record.value, record.headers, record.timestamp)
        assert delivery.body_hash() == letter["id"]
        table.put(delivery, key=letter["key"], hop=Hop(HopKind.RESOLVED))
    await table.run()
    assert (await table.listed("dead_letters", DeadLetterFilters), table.document(D1)["flags"]) == ([], [])


async def test_deliveries_that_no_worker_had_reached_take_effect_masked(table):
    before = len(await answers(table))
    late = [signed(emails.email(77)), signed(emails.replaced(HOLDING, b"905", b"78"))]
    table.put(*late, *EMAILS)
    restore_masked(table)
    await table.run()
    assert (len(await answers(table)), traces(*late, *EMAILS).findall(everything(table))) == (before + 2, [])


async def test_a_dead_letter_whose_only_fault_was_in_an_address_is_read_when_it_is_replayed(table):
    await table.run(emails.replaced(emails.email(77), b"mariazinha", b"jo\xe3o"))
    table.commit()
    restore_masked(table)
    (letter,) = [one for one in await table.listed("dead_letters", DeadLetterFilters) if one["event_id"] == "77"]
    table.put(emails.email(77)._replace(body=letter["body_start"].encode()), key=letter["key"])
    await table.run()
    assert [one["payload"]["destinatarios"] for one in await answers(table) if one.get("event_id") == "77"] == [
        ["***@exemplo.com"]
    ]


async def test_a_fenced_row_is_masked_and_stays_fenced(table):
    before = await answers(table)
    row = next(one for one in table.read(TOPICS.rows) if decode(one.value).name == NOTICE.event_id)
    table.append(TOPICS.rows, 0, row.key, decode(row.value).encode(10_000), [])
    restore_masked(table)
    assert (len(await answers(table)), traces(*EMAILS).findall(everything(table))) == (len(before), [])


def test_a_row_of_a_later_release_is_refused():
    with pytest.raises(NeedsOperatorError, match="upgrade"):
        AddressMask(1).scan(b"\xff" * 20)
