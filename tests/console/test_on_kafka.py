"""The console of two worker processes on real Kafka."""

import pytest

from streams.web.console.addresses import url
from tests.console import test_actions, test_pages
from tests.console.sample_data import case_named, play_all, reader_of
from tests.support.stack import API_TOKEN, Stack


@pytest.fixture(scope="module")
async def shop(kafka, tmp_path_factory):
    async with Stack(tmp_path_factory.mktemp("console"), kafka, SESSION_TIMEOUT=30) as stack:
        await stack.start(workers=2)
        await play_all(stack)
        yield stack


@pytest.fixture(scope="module")
async def read(shop):
    return await reader_of(shop)


async def test_the_overview_a_list_and_a_document_are_as_in_process(shop, read):
    await test_pages.test_each_count_of_the_overview_leads_to_that_many_documents(read)
    await test_pages.test_paging_shows_what_the_api_lists_in_its_order(shop, read, "documents", {})
    await test_pages.test_a_document_shows_its_substitute_its_notices_and_its_other_keys(shop, read)


async def test_a_form_that_is_sent_to_both_workers_acts_once_and_shows_at_once(shop, read):
    ana = await test_actions.person(shop, "ana")
    fields = {"entry": case_named("cte rejected").subject, "note": "The freight was called off"}
    assert [(await ana("dismiss", fields, worker=n))[0] for n in (1, 0)] == [303, 303]
    assert (await read(url("actions"))).count(fields["note"]) == 1
    assert fields["entry"] not in test_pages.subjects(await read(url("attention")))


async def test_the_workers_log_holds_no_token(shop, read):
    await read(url())
    assert all(worker.log and API_TOKEN not in worker.log for worker in shop.workers)
