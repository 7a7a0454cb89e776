"""`?wait=`, on either of two workers. test_on_kafka.py runs some of these on real processes."""

import asyncio

import pytest

from fiscalstream.kafka.topics import partition_for
from streams.store.row import decode
from tests.api.fake_documents import fake_document, subject_of
from tests.support.access import bearer, call, new_token
from tests.support.stack import AUTH, eventually

TAX_ID, OTHER = "30000000000152", "99888777000100"


async def held(cluster, worker, what="waits"):
    if hasattr(worker, "context"):
        return getattr(worker.context.following, f"{what[:-1]}_slots").taken
    return await cluster.metric(worker, f"fiscalstream_worker_{what}")


async def until_held(cluster, how_many, what="waits", workers=None):
    async def is_held():
        return {await held(cluster, worker, what) for worker in workers or cluster.workers} == {how_many}

    await eventually(is_held, every=0.02)


async def waiting(cluster, one, query="", headers=AUTH):
    """The status and version that each worker will answer with, once each holds the wait."""

    async def wait(worker):
        status, document = await cluster.get(worker, f"/v1/documents/{subject_of(one)}?wait=25{query}", headers)
        return status, (document or {}).get("version")

    answers = asyncio.gather(*map(wait, cluster.workers))
    await until_held(cluster, 1)
    await asyncio.sleep(0.3)  # a worker that has just begun to follow the changelog does so from its end
    return answers


@pytest.mark.parametrize("kind", ["nfce", "nfe"])
async def test_a_wait_ends_with_a_higher_version_or_a_new_event_but_not_with_a_repeat(cluster, kind):
    one = fake_document(kind, TAX_ID)
    first, again = (one.result("rejected", reason="778 - NCM") for _ in range(2))
    answers = await waiting(cluster, one)
    await cluster.deliver(first)
    assert await answers == [(200, 1)] * 2

    answers = await waiting(cluster, one, "&after=1")
    await cluster.deliver(again)
    assert await answers == [(200, 1)] * 2

    answers = await waiting(cluster, one, "&after=1")
    await cluster.deliver(first, again, fake_document(kind, TAX_ID).result("authorized"))
    await asyncio.sleep(0.1)
    await cluster.deliver(one.result("authorized"))
    assert await answers == [(200, 2)] * 2


async def test_a_version_that_is_there_comes_at_once_and_the_end_of_the_time_is_204(cluster):
    await cluster.deliver((one := fake_document("nfce", TAX_ID)).result("authorized"))
    path = f"/v1/documents/{subject_of(one)}"
    for worker in cluster.workers:
        assert await cluster.get(worker, f"{path}?wait=60") == await cluster.get(worker, path)
        for asked in (f"{path}?wait=0.05&after=1", f"{path}?after=1", f"{path}-unknown?wait=0.05", f"{path}-0?wait=0"):
            assert await cluster.get(worker, asked) == (204, "")
        assert (await cluster.get(worker, f"{path}-unknown"))[0] == 404


async def test_a_version_that_is_not_above_after_does_not_end_the_wait(cluster):
    answers = await waiting(cluster, one := fake_document("nfce", TAX_ID), "&after=1")
    await cluster.deliver(one.result("authorized"))
    await asyncio.sleep(0.1)
    await cluster.deliver(one.result("canceled", 60))
    assert await answers == [(200, 2)] * 2


@pytest.mark.parametrize("query", ["wait=61", "wait=-1", "wait=nan", "wait=soon", "after=-1", "after=1.5"])
async def test_an_impossible_wait_is_refused_by_name(cluster, query):
    status, problem = await cluster.get(cluster.worker, f"/v1/documents/shop/nfe/1/1?{query}")
    assert (status, problem["detail"].split()[0]) == (400, query.partition("=")[0])


async def test_a_row_that_its_owner_has_yet_to_store_is_waited_for_and_a_fenced_one_is_not(cluster, monkeypatch):
    await cluster.deliver((one := fake_document("nfce", TAX_ID)).result("rejected"))
    table, answers = cluster.table, await waiting(cluster, one, "&after=1")
    n = partition_for(subject_of(one).encode(), len(table.partitions))
    last = table.logs["t.rows", n][-1]
    (stale := decode(last.value)).record = b""
    table.append("t.rows", n, last.key, stale.encode(0), [])
    table.store[n].restore([(record.offset, record.value) for record in table.logs["t.rows", n][-1:]])
    send = table.send

    async def confirmed_late(outgoing):
        ends = await send(outgoing)
        await asyncio.sleep(0.1)
        return ends

    monkeypatch.setattr(table, "send", confirmed_late)
    await asyncio.sleep(0.1)
    await cluster.deliver(one.result("authorized"))
    assert await answers == [(200, 2)] * 2


async def test_a_wait_tells_nothing_of_another_issuers_document_and_ends_with_its_token(cluster):
    headers = bearer(await new_token(cluster, "till", issuer_tax_ids=[TAX_ID]))
    answers = await waiting(cluster, mine := fake_document("nfce", TAX_ID), headers=headers)
    await cluster.deliver(mine.result("authorized"))
    assert await answers == [(200, 1)] * 2

    answers = await waiting(cluster, theirs := fake_document("nfce", OTHER, company="other"), headers=headers)
    await cluster.deliver(theirs.result("rejected"), theirs.result("rejected"))
    assert await cluster.get(cluster.worker, f"/v1/documents/{subject_of(theirs)}?wait=0.1", headers) == (204, "")
    assert (await call(cluster, "DELETE", "/v1/tokens/till"))[0] == 204
    assert await answers == [(401, None)] * 2


async def test_past_the_limit_a_wait_gets_503_and_one_whose_client_has_gone_frees_its_place(cluster, monkeypatch):
    monkeypatch.setattr(cluster.worker.context.following.wait_slots, "_most", 1)
    answers = await waiting(cluster, fake_document("nfce", TAX_ID))
    for path in ("/v1/documents/shop/nfe/1/1?wait=60", "/v1/changes?wait=60"):
        status, problem = await cluster.get(cluster.worker, path)
        assert (status, "limit of 1 waits" in problem["detail"]) == (503, True)
    assert (await cluster.get(cluster.worker, "/v1/documents/shop/nfe/1/1"))[0] == 404
    answers.cancel()
    await asyncio.gather(answers, return_exceptions=True)
    await until_held(cluster, 0)
    assert cluster.worker.context.following.waits._by_subject == {}
