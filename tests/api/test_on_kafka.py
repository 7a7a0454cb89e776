"""The API of two worker processes on real Kafka: what the in-process tests cannot show, and a few of those again."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

import aiohttp
import pytest

from fiscalstream import tax_ids
from tests.api import test_books, test_changes, test_contracts, test_documents, test_events, test_waits
from tests.api.fake_documents import DAY, dead_letter, fake_document, play_a_day, subject_of
from tests.api.test_contracts import contract, validator
from tests.support.access import bearer, call, is_signed_in, new_token, session_of
from tests.support.stack import AUTH, SECRET, Stack, eventually

LISTS = [
    "documents?limit=1000",
    "notices?",
    "dead-letters?",
    "attention?limit=1000",
    "dismissals?with_undone=true",
    "voids?",
    "expected?",
    "months/2026-12?",
    "months/2026-12.csv",
]


async def balanced(stack):
    """Returns once each worker is ready and owns half of the partitions."""

    async def is_balanced():
        return [await stack.metric(worker, "fiscalstream_worker_partitions") for worker in stack.workers] == [2, 2]

    await eventually(is_balanced)
    await stack.ready(*stack.workers)


@pytest.fixture(scope="module")
async def cluster(kafka, tmp_path_factory):
    """A dead worker's session outlasts the 5 s for which a query waits, so that the first ones are refused."""
    async with Stack(tmp_path_factory.mktemp("api"), kafka, APPS__LAB__SECRET=SECRET, SESSION_TIMEOUT=12) as stack:
        await stack.start(workers=2)
        await balanced(stack)
        await play_a_day(stack)
        yield stack


@pytest.mark.parametrize(
    "test",
    [
        test_documents.test_either_worker_has_every_document_as_last_published,
        test_documents.test_paging_while_documents_arrive_and_change_neither_skips_nor_repeats,
        test_events.test_facts_taken_over_come_before_the_claim_which_owns_the_version,
        test_events.test_dead_letters_are_listed_once_with_their_reason_and_offset,
        test_events.test_the_feed_counts_new_webhooks_but_no_repeat_hop_or_import,
        test_events.test_the_feeds_totals_are_those_of_the_topics,
        test_books.test_a_days_file_holds_each_used_key_once_as_it_was_published,
        partial(test_changes.test_the_pages_are_the_status_topic, limit=50),
        test_changes.test_latest_skips_the_past_and_a_waiting_page_comes_with_the_first_match,
        test_changes.test_a_stream_resumes_on_another_worker_after_any_event_and_goes_on_with_new_ones,
        partial(test_waits.test_a_wait_ends_with_a_higher_version_or_a_new_event_but_not_with_a_repeat, kind="nfe"),
        test_contracts.test_real_answers_fit_openapi_and_have_no_field_that_the_models_lack,
    ],
)
async def test_as_in_process(cluster, test):
    await test(cluster)


async def test_real_records_have_the_address_and_headers_that_asyncapi_gives(cluster):
    for channel in contract("asyncapi.json")["channels"].values():
        (message,) = channel["messages"].values()
        records = await cluster.read(channel["address"].format(prefix=cluster.variables["TOPIC_PREFIX"]))
        assert records
        for record in records[:20]:
            headers = {name: value.decode() for name, value in record.headers}
            validator(message["headers"]).validate(headers)
            assert headers.keys() - {"fiscalstream-hop"} <= message["headers"]["properties"].keys()


async def test_a_token_its_revocation_and_a_sign_out_reach_the_other_worker(cluster):
    secret, other = await new_token(cluster, "branch", app="lab"), cluster.workers[1]
    assert await cluster.view("/v1/documents", other, bearer(secret)) == await cluster.view("/v1/documents?app=lab")
    sessions = [await session_of(cluster, secret) for _ in range(2)]
    async with cluster.http.post(cluster.worker.url + "/console/sign-out", headers=sessions[0]):
        assert [await is_signed_in(cluster, session, other) for session in sessions] == [False, True]
    assert (await call(cluster, "DELETE", "/v1/tokens/branch"))[0] == 204

    async def is_refused():
        return (await cluster.get(other, "/v1/feed", bearer(secret)))[0] == 401

    await eventually(is_refused)
    assert not await is_signed_in(cluster, sessions[1], other)
    stored = b"".join(record.value for record in await cluster.read(cluster.topics.installation)).decode()
    assert secret not in stored + "".join(worker.log for worker in cluster.workers)


async def test_an_action_and_its_undoing_show_on_the_other_worker_at_once(cluster):
    """They stay, for the next test's failover."""
    note, (first, second) = (
        fake_document("nfce", tax_ids.with_cnpj_digits("600000000001"), company="acted-on"),
        cluster.workers,
    )
    await cluster.deliver(note.result("authorized"), dead_letter(note))
    await cluster.settle()
    (letter,) = await cluster.listing(f"/v1/dead-letters?subject={subject_of(note)}")

    async def clearance():
        return (await cluster.view(f"/v1/documents/{subject_of(note)}", second))[1]["clearance"]

    status, action = await call(
        cluster, "POST", "/v1/dismissals", {"dead_letter": letter["id"], "note": "x"}, worker=first
    )
    assert (status, await clearance()) == (201, "release")
    assert (await call(cluster, "DELETE", f"/v1/dismissals/{action['id']}", worker=first))[0] == 204
    assert await clearance() == "hold"

    lost = {"app": "shop", "kind": "nfe", "company_id": "acted-on", "submitted_at": "2026-12-10"}
    assert (await call(cluster, "POST", "/v1/expected", [lost | {"id": n} for n in range(20)], worker=second))[0] == 201
    listed = await cluster.listing("/v1/attention?why=no_answer", first)
    assert len([item for item in listed if "/acted-on/" in item["subject"]]) == 20


async def test_while_a_worker_is_gone_an_answer_is_whole_or_a_503_and_a_cursor_outlives_it(cluster):
    survivor, victim = cluster.workers

    async def ask(path):
        async with cluster.http.get(f"{survivor.url}/v1/{path}", headers=AUTH) as answer:
            if answer.status == 200:
                with suppress(aiohttp.ClientPayloadError):  # an export that a rebalance caught midway
                    return await answer.read()
                return None
            # Not an assertion, which `eventually` would forgive.
            if (answer.status, answer.content_type) != (503, "application/problem+json"):
                pytest.fail(f"{path} got {answer.status}")
            if int(answer.headers["Retry-After"]) < 1:
                pytest.fail(f"{path} was told to retry at once")
            return None

    look_ups = [f"documents/{case.subject}" for case in DAY.cases if case.outcome][:24]
    before = {path: await eventually(lambda path=path: ask(path)) for path in LISTS + look_ups}
    pages = {}
    for path in ("documents?", "documents?updated_since=2020-01-01&", "notices?", "attention?", "months/2026-12?"):
        whole, (_, page) = await cluster.listing(f"/v1/{path}"), await cluster.view(f"/v1/{path}limit=3", victim)
        pages[f"/v1/{path}cursor={page['next']}&limit=1000"] = whole[3:]

    async def refused():
        answers = dict(zip(before, await asyncio.gather(*map(ask, before)), strict=True))
        if wrong := [path for path, answer in answers.items() if answer not in (None, before[path])]:
            pytest.fail(f"not as before: {wrong}")
        return {path for path, answer in answers.items() if answer is None}

    async def is_whole():
        return not await refused()

    _, changes_cursor = await test_changes.to_the_end(cluster)
    awaited = [fake_document("nfce", test_waits.TAX_ID, n, company="awaited") for n in range(1, 13)]
    patient = {"headers": AUTH, "timeout": aiohttp.ClientTimeout(70)}
    urls = [f"{survivor.url}/v1/documents/{subject_of(one)}?wait=60" for one in awaited]
    waits = asyncio.gather(*(cluster.http.get(url, **patient) for url in urls))
    await test_waits.until_held(cluster, len(awaited), workers=[survivor])

    victim.stop(signal.SIGKILL)
    try:
        at_first = await refused()
        assert at_first > set(LISTS)
        assert set(look_ups) - at_first, "the survivor should still answer for its own"
        await eventually(is_whole, every=0.05)
        for path, rest in pages.items():
            assert await cluster.view(path, survivor) == (200, {"items": rest, "next": None})
    finally:
        victim.start()
        await balanced(cluster)

    # The survivor's store still holds the partitions that have gone back, and must not list them as well.
    await eventually(is_whole)
    for path, rest in pages.items():
        assert await cluster.view(path, victim) == (200, {"items": rest, "next": None})

    # The waits have outlasted the kill and both hand-overs.
    await cluster.deliver(*(one.result("authorized") for one in awaited))
    assert [(await answer.json())["subject"] for answer in await waits] == list(map(subject_of, awaited))
    events, _ = await test_changes.to_the_end(cluster, cursor=changes_cursor)
    assert {event["subject"] for event in events} >= set(map(subject_of, awaited))


async def test_a_worker_that_stops_ends_its_waits_with_503_and_its_streams(cluster):
    leaving = cluster.workers[1]
    async with test_changes.stream(cluster, leaving, "start=latest") as block:
        await block()
        wait = asyncio.create_task(cluster.get(leaving, "/v1/documents/shop/nfe/1/never?wait=25"))
        await test_waits.until_held(cluster, 1, workers=[leaving])
        await asyncio.to_thread(leaving.stop, signal.SIGTERM)
        assert ((await wait)[0], await block()) == (503, {})
    leaving.start()
    await balanced(cluster)
