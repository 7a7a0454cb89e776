"""The client before a server that misbehaves."""

import pytest
from aiohttp import web

import fiscalstream
from streams.web.api.problems import problem
from tests.client.scripted_api import answering, hanging_up, restoring
from tests.support.processes import free_port


async def test_a_recovering_worker_is_waited_for():
    async with answering(restoring, hanging_up, hanging_up, lambda _: problem(404, "no such document")) as client:
        assert await client.document("shop/nfe/1/2") is None


async def test_the_wait_ends_with_the_workers_own_reason():
    async with answering(restoring, patience=0.6) as client:
        with pytest.raises(fiscalstream.TryAgainError, match="restoring its table"):
            await client.document("shop/nfe/1/2")


@pytest.mark.parametrize("status", [200, 302, 404])
async def test_another_servers_answer_is_never_taken_for_no_such_document(status):
    async with answering(lambda _: web.Response(status=status, text="<html>", headers={"Location": "/"})) as client:
        with pytest.raises(fiscalstream.NeedsOperatorError, match=f"answered {status}.*FISCALSTREAM_API_URL"):
            await client.document("shop/nfe/1/2")


async def test_an_empty_page_with_a_cursor_does_not_end_the_list():
    def last_page(request):
        return problem(400, f"asked for {request.query['cursor']}")

    async with answering(lambda _: web.json_response({"items": [], "next": "a+b="}), last_page) as client:
        with pytest.raises(fiscalstream.BadRequestError, match=r"asked for a\+b="):
            await anext(client.documents())


async def test_no_worker_is_said_at_once():
    async with fiscalstream.Client(url=f"http://127.0.0.1:{free_port()}", token="t", patience=1000) as client:
        with pytest.raises(fiscalstream.TryAgainError, match="no worker answers"):
            await client.feed()
