"""Signing in with a token of one's own, failing to, and signing out, on two workers."""

from types import SimpleNamespace

import pytest

from fiscalstream import limits
from streams.web.console import throttle
from tests.support.access import is_signed_in, new_token, session_of
from tests.support.in_process import InProcessStack
from tests.support.stack import API_TOKEN


@pytest.fixture
async def stack(tmp_path):
    async with InProcessStack(tmp_path) as fresh:
        yield fresh


async def post(stack, page, **options):
    async with stack.http.post(f"{stack.worker.url}/console/{page}", allow_redirects=False, **options) as answer:
        answer.page = await answer.text()
        return answer


@pytest.mark.parametrize(
    ("language", "said"), [("en", "Signed in as ana (reader)"), ("pt", "Conectado como ana (leitor)")]
)
async def test_a_page_shows_the_tokens_name_and_limits(stack, language, said):
    secret = await new_token(stack, "ana", issuer_tax_ids=["11222333000181"])
    session = await session_of(stack, secret)
    _, page = await stack.get(stack.workers[1], "/console/", session | {"Accept-Language": language})
    assert [text for text in (said, ">ana<", "11.222.333/0001-81") if text not in page] == []
    assert "dead-letters" not in page
    assert secret not in page + session["Cookie"]


async def test_signing_out_ends_that_session_on_the_other_worker_and_no_other_session(stack):
    for secret in (API_TOKEN, await new_token(stack, "ana")):
        sessions = [await session_of(stack, secret) for _ in range(2)]
        assert (await post(stack, "sign-out", headers=sessions[0])).status == 303
        assert [await is_signed_in(stack, one, stack.workers[1]) for one in sessions] == [False, True]
    recorded = len(stack.table.installation_records)
    for headers in ({}, sessions[0]):
        await post(stack, "sign-out", headers=headers)
    assert len(stack.table.installation_records) == recorded


@pytest.mark.parametrize("why", ["Kafka is away", "too many"])
async def test_a_sign_out_that_is_not_recorded_says_so_and_still_removes_the_cookie(stack, why, monkeypatch):
    session = await session_of(stack, API_TOKEN)
    monkeypatch.setattr(limits, "SIGN_OUTS", 1)
    if why == "too many":
        await post(stack, "sign-out", headers=await session_of(stack, API_TOKEN))
    stack.worker.context.log.is_away = why == "Kafka is away"
    answer = await post(stack, "sign-out", headers=session)
    assert (answer.status, answer.cookies["fiscalstream_session"].value) == (503, "")
    assert "signed out in this browser" in answer.page


async def test_failed_sign_ins_are_throttled_and_the_same_address_still_signs_in(stack, monkeypatch):
    monkeypatch.setattr(throttle, "TURN_SECONDS", 0.001)
    secret = await new_token(stack, "ana")
    answers = [await post(stack, "sign-in", data={"token": "wrong"}) for _ in range(throttle.FREE_FAILURES + 1)]
    assert [answer.status for answer in answers] == [403] * throttle.FREE_FAILURES + [429]
    assert answers[-1].headers["Retry-After"]
    assert (await post(stack, "sign-in", data={"token": API_TOKEN})).status == 303
    monkeypatch.setattr(throttle, "LONGEST_WAIT_SECONDS", 0)  # as when the queue is full: no guess is even checked
    assert [(await post(stack, "sign-in", data={"token": one})).status for one in (API_TOKEN, secret)] == [429, 303]


def test_an_address_that_keeps_failing_takes_turns_until_it_stops_and_no_other_does(monkeypatch):
    clock = SimpleNamespace(now=1000)
    monkeypatch.setattr(throttle, "time", SimpleNamespace(monotonic=lambda: clock.now))
    turns = throttle.Throttle()
    for _ in range(throttle.FREE_FAILURES):
        assert turns.turn("192.0.2.1") == 0
        turns.failed("192.0.2.1")
    assert [turns.turn("192.0.2.1") for _ in range(22)] == [n / 4 for n in range(1, 21)] + [None, None]
    assert turns.turn("192.0.2.2") == 0
    clock.now += throttle.FORGET_SECONDS
    assert turns.turn("192.0.2.1") == 0
