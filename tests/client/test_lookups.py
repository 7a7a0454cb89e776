"""One simulated day, looked up through the client and through the example that uses it."""

import asyncio
import re
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

import fiscalstream
from fiscalstream import simulator, subjects
from fiscalstream.client import lookups
from fiscalstream.simulator.live import happening_now
from tests.support.in_process import InProcessStack
from tests.support.processes import environment, free_port, run

DAY = simulator.day(150, seed=3)
AWKWARD_IDS = "a/b", "..", "50% off?#", "%2F", "ação 1"


async def play_a_day(stack):
    await stack.play([*DAY.webhooks, *(happening_now("dce.authorized", id) for id in AWKWARD_IDS)])
    await stack.settle()
    stack.published = await stack.documents()


@pytest.fixture(scope="module")
async def day(tmp_path_factory):
    async with InProcessStack(tmp_path_factory.mktemp("day")) as stack:
        await play_a_day(stack)
        yield stack


@pytest.fixture
async def client(day, monkeypatch):
    monkeypatch.setattr(lookups, "_PAGE", 40)
    async with fiscalstream.Client(day.settings) as client:
        yield client


def case_named(name):
    return next(case for case in DAY.cases if case.name == name)


async def test_a_list_holds_every_document_as_published_across_pages(day, client):
    listed = [document.model_dump(mode="json") async for document in client.documents()]
    expected = [document for document in day.published.values() if document["status"] != "merged"]
    assert len(expected) > 120
    assert sorted(listed, key=lambda d: d["subject"]) == sorted(expected, key=lambda d: d["subject"])


async def test_filters_narrow_a_list(client):
    denied = case_named("nfe denied on verification")
    found = client.documents(kind="nfe", flag="verification_rejected", access_key=f"NFe{denied.access_key}")
    assert [document.subject async for document in found] == [denied.subject]
    either = {document.status async for document in client.documents(status=["canceled", "rejected"])}
    assert either == {"canceled", "rejected"}
    assert [one async for one in client.documents(issued_to=date(2020, 1, 1))] == []
    assert [one async for one in client.documents(updated_since=datetime.now(UTC))] == []


@pytest.mark.parametrize("id", AWKWARD_IDS)
async def test_a_subject_stands_in_the_url_as_it_is(client, id):
    subject = subjects.join("shop", "dce", "7001", id)
    assert (await client.document(subject)).id == id
    assert [entry.event_type for entry in await client.history(subject)] == ["dce.authorized"]


async def test_an_unknown_subject_has_no_document_and_no_history(client):
    assert await client.document("shop/nfe/7001/never") is None
    assert await client.history("shop/nfe/7001/never") == []


async def test_the_other_look_ups_are_typed_too(client):
    assert {f"shop/{notice.event_id}" async for notice in client.notices()} == DAY.notices
    rejected = case_named("nfce offline then rejected").subject
    assert rejected in [item.document.subject async for item in client.attention(why="offline_rejected")]
    books = [book async for book in client.month("2026-12", issuer_tax_id="11.222.333/0001-81")]
    assert {book.kind for book in books} == {"nfe", "nfce", "cte", "dce", "nfse"}
    assert [letter async for letter in client.dead_letters()] == []
    assert (await client.feed()).notices == len(DAY.notices)


async def test_a_wrong_filter_or_token_names_its_fix(day, client):
    with pytest.raises(fiscalstream.BadRequestError, match=r"status is not valid.*'canceled'"):
        await anext(client.documents(status="cancelled"))
    async with fiscalstream.Client(day.settings, token="wrong") as stranger:
        with pytest.raises(fiscalstream.NeedsOperatorError, match="FISCALSTREAM_API_TOKEN"):
            await stranger.feed()


async def ship_or_hold(stack, *arguments, **settings):
    """The example's exit status, and all that it printed."""
    command = [sys.executable, Path(__file__).parents[2] / "examples/ship_or_hold.py", *arguments]
    ran = await asyncio.to_thread(run, command, environment(**stack.variables | settings), stack.root)
    return ran.returncode, ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("nfe authorized", "SHIP"),
        ("nfe canceled", "HOLD: .* is canceled"),
        ("nfe denied on verification", "HOLD: .* is authorized verification_rejected"),
        ("nfe of a supplier", "HOLD: .*no document of ours"),
    ],
)
async def test_ship_or_hold_goes_by_the_clearance(day, name, verdict):
    status, said = await ship_or_hold(day, *re.findall("....", case_named(name).access_key))
    assert status == (verdict != "SHIP")
    assert re.fullmatch(verdict, said.strip())


async def test_ship_or_hold_holds_whenever_it_is_not_sure(day):
    (old,) = day.published[case_named("nfce canceled and issued again").subject]["other_keys"]
    good = case_named("nfe authorized").access_key
    for key, settings, reason in (
        (old["access_key"], {}, "is canceled"),
        ("1" * 44, {}, "no document has this key"),
        ("", {}, "not an access key"),
        (good, {"API_URL": f"http://127.0.0.1:{free_port()}"}, "no worker answers"),
    ):
        status, said = await ship_or_hold(day, key, **settings)
        assert status == 1
        assert re.match(f"HOLD: .*{reason}", said)
