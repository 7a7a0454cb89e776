"""What the client sends for an action, before a server that misbehaves."""

import pytest
from aiohttp import web

import fiscalstream
from streams.web.api.problems import problem
from tests.client.scripted_api import answering, hanging_up, restoring

TIME = "2026-12-10T15:00:00Z"


def documents(count, **more):
    return [{"app": "shop", "kind": "nfe", "company_id": "7001", "id": f"A{n}", **more} for n in range(count)]


class Recorder:
    def __init__(self):
        self.keys, self.bodies = [], []

    def then(self, answer=None):
        """With no `answer`, the actions are taken."""

        async def record(request):
            self.keys.append(request.headers["Idempotency-Key"])
            self.bodies.append(body := await request.json())  # aiohttp, like a worker, refuses over 1 MiB
            action = {"app": "shop", "by": "ana", "at": TIME, "note": None, "subject": "s", "submitted_at": TIME}
            page = {"items": [action | {"id": one["id"]} for one in body], "next": None}
            return answer(request) if answer else web.json_response(page, status=201)

        return record


async def test_a_retry_has_the_same_key_and_another_call_has_another():
    seen = Recorder()
    async with answering(seen.then(hanging_up), seen.then(restoring), seen.then()) as client:
        for key in (None, None, "mine", "mine"):
            await client.expect(documents(1), idempotency_key=key)
    assert [seen.keys.index(key) for key in seen.keys] == [0, 0, 0, 3, 4, 4]


@pytest.mark.parametrize(("more", "parts"), [({}, 2), ({"note": "文" * 500}, 3)], ids=["by count", "by bytes"])
async def test_a_long_list_goes_in_parts_with_a_key_each(more, parts):
    seen = Recorder()
    async with answering(seen.then()) as client:
        taken = await client.expect(documents(1500, **more))
    assert [action.id for action in taken] == [f"A{n}" for n in range(1500)]
    assert len(set(seen.keys)) == parts


async def test_a_mistake_late_in_a_list_sends_nothing():
    async with answering(Recorder().then()) as client:
        with pytest.raises(fiscalstream.BadRequestError, match="document 1002: kind"):
            await client.expect([*documents(1001), *documents(1, kind="nota")])
        assert client.asked == []


async def test_a_refusal_of_a_later_part_says_how_much_was_done():
    async with answering(Recorder().then(), lambda _: problem(409, "it has changed")) as client:
        with pytest.raises(fiscalstream.BadRequestError, match=r"it has changed.*first 1,000 were done"):
            await client.expect(documents(1001))


async def test_another_servers_answer_is_never_taken_for_an_action_or_an_undo():
    async with answering(lambda _: web.json_response({"items": [], "next": None})) as client:
        for call in (client.expect(documents(1)), client.undo("1")):
            with pytest.raises(fiscalstream.NeedsOperatorError, match="not as a worker would"):
                await call
