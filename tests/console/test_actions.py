"""The console's forms, sent as a browser sends them: who may, from where, how often, and what a refusal keeps."""

import html
import re

import pytest

from fiscalstream.errors import TryAgainError
from streams.web.console.addresses import url
from streams.web.console.pages import actions
from tests.console.sample_data import ISSUER, REJECTED, SCRIPT, fake_document, subject_of
from tests.support.access import new_token, session_of

RANGE = {"app": "shop", "issuer_tax_id": ISSUER, "kind": "nfe", "series": "1", "first": "3", "last": "4"}
FORMS = {
    "dismiss": {"entry": subject_of(REJECTED), "note": "Given up"},
    "void": RANGE | {"protocol": "135"},
    "expect": {"app": "shop", "kind": "nfe", "company_id": "8001", "id": "PED-9"},
}


def hidden_in(page):
    return [(name, html.unescape(value)) for name, value in re.findall(r'hidden" name="(\w+)" value="([^"]*)"', page)]


async def person(stack, name, role="operator", **limits):
    """Returns a function that sends a form with the hidden fields of one page, as this person."""
    session = await session_of(stack, await new_token(stack, name, role, **limits))

    async def send(action, fields, headers=None, worker=0):
        body = [*send.hidden.items(), *(fields.items() if isinstance(fields, dict) else fields)]
        options = {"data": body, "headers": session | (headers or {}), "allow_redirects": False}
        async with stack.http.post(stack.workers[worker].url + url(action), **options) as answer:
            return answer.status, await answer.text()

    async def read(path):
        return (await stack.view(path, None, session))[1]

    send.read = read
    send.hidden = {name: value for name, value in hidden_in(await read(url("expect"))) if name != "next"}
    return send


async def standing(stack):
    return [one for name in ("dismissals", "voids", "expected") for one in await stack.listing(f"/v1/{name}")]


async def all_forms(stack):
    """Those that act, and one that undoes somebody's action."""
    await (await person(stack, "first"))("void", RANGE | {"first": "20", "last": "20", "protocol": "1"})
    (void,) = await standing(stack)
    return (FORMS | {"undo": {"list": "voids", "id": void["id"]}}).items()


async def test_a_reader_is_shown_no_form_and_can_send_none(march, monkeypatch):
    forms, rita = await all_forms(march), await person(march, "rita", "reader")
    for path in (url("attention"), url("month", month="2025-03"), url("actions", list="voids"), url("expect")):
        assert re.findall('method="post" action="([^"]*)"', await rita.read(path)) == [url("sign-out")]
    monkeypatch.setattr("streams.web.console.forms._proof", lambda _: "known")
    rita.hidden = {"proof": "known"}
    for action, fields in forms:
        status, page = await rita(action, fields)
        assert (status, "Only an operator" in page) == (403, True)
    assert len(await standing(march)) == 1


@pytest.mark.parametrize("limits", [{"issuer_tax_ids": ["11222333000181"]}, {"app": "other"}], ids=["issuer", "app"])
async def test_an_operator_can_do_nothing_out_of_scope(march, limits):
    forms, olga = await all_forms(march), await person(march, "olga", **limits)
    for action, fields in forms:
        status, page = await olga(action, fields)
        assert (status, "NCM" in page, "Loja de Exemplo" in page) == (404, False, False), action
    assert len(await standing(march)) == 1


async def test_an_operator_with_a_scope_acts_within_it(march):
    forms, olga = await all_forms(march), await person(march, "olga", issuer_tax_ids=[ISSUER], app="shop")
    assert [(await olga(action, fields))[0] for action, fields in forms] == [303] * 4
    assert [one["by"] for one in await standing(march)] == ["olga"] * 3


@pytest.mark.parametrize("fault", ["no proof", "another session's proof", "another site"])
async def test_a_form_from_elsewhere_is_refused(march, fault):
    forms, ana = await all_forms(march), await person(march, "ana")
    headers = {"Sec-Fetch-Site": "cross-site"} if fault == "another site" else {}
    if not headers:
        ana.hidden = {} if fault == "no proof" else (await person(march, "bruno")).hidden
    for action, fields in forms:
        status, page = await ana(action, fields, headers)
        assert (status, "not accepted" in page) == (403, True)
    assert len(await standing(march)) == 1


async def test_a_form_that_is_sent_twice_acts_once_on_whichever_worker(march):
    ana = await person(march, "ana")
    for action, fields in FORMS.items():
        assert [(await ana(action, fields, worker=n))[0] for n in (0, 1)] == [303, 303]
    assert len(await standing(march)) == 3


async def test_an_action_that_was_not_confirmed_is_sent_again_as_it_was(march, monkeypatch):
    class Unconfirmed:
        def __init__(self, request, desk_of=actions.desk_of):
            self.desk = desk_of(request)

        async def take(self, *arguments):
            await self.desk.take(*arguments)
            raise TryAgainError("a worker is away")

    ana = await person(march, "ana")
    with monkeypatch.context() as patch:
        patch.setattr(actions, "desk_of", Unconfirmed)
        status, page = await ana("dismiss", FORMS["dismiss"])
    ana.hidden = {}
    assert (status, (await ana("dismiss", hidden_in(page)))[0], len(await standing(march))) == (503, 303, 1)


async def test_what_has_changed_since_it_was_shown_is_not_dismissed_unseen(march):
    other, ana = fake_document("nfe", 9), await person(march, "ana")
    await march.play([other.result("rejected", reason="225 - Falha no schema")])
    shown = re.findall(r'name="entry" value="([^"]*)"', await ana.read(url("attention")))
    await march.play([REJECTED.result("rejected", reason="610 - Total difere", DataEmissao=REJECTED.at(600))])
    status, page = await ana("dismiss", [*(("entry", value) for value in shown), ("note", SCRIPT)])
    assert (status, "Total difere" in page, await standing(march)) == (409, True, [])
    assert re.findall(r'name="entry" value="(\S*) \d+"[^>]* checked', page) == [subject_of(other)]
    assert html.unescape(re.search(r'name="note" value="([^"]*)"', page)[1]) == SCRIPT


@pytest.mark.parametrize(
    ("action", "changes", "status", "marked", "said"),
    [
        ("dismiss", {"note": "  "}, 400, ["note"], "Fill this in"),
        ("dismiss", {"note": "x" * 501}, 400, ["note"], "too long"),
        ("dismiss", {"entry": ""}, 400, [], "Tick at least one"),
        ("void", {"last": "5"}, 409, [], "has used number 5"),
        ("void", {"last": "2", "protocol": ""}, 400, ["last", "protocol"], "from the first one"),
        ("expect", {"submitted_at": "2999-01-01T00:00"}, 400, ["submitted_at"], "has passed"),
        ("expect", {"id": "\n".join(map(str, range(1001)))}, 400, ["id"], "at most 1,000"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_refused_form_comes_back_filled_in_and_says_what_is_wrong(march, action, changes, status, marked, said):
    fields = FORMS[action] | changes
    answered, page = await (await person(march, "ana"))(action, fields)
    assert (answered, re.findall(r'name="(\w+)"[^>]* aria-invalid', page), said in page) == (status, marked, True)
    assert [value for value in fields.values() if value not in page] == []
    assert await standing(march) == []


async def test_a_time_of_submission_is_in_brasilia_and_a_note_stays_text(march):
    ana = await person(march, "ana")
    await ana("expect", FORMS["expect"] | {"submitted_at": "2025-03-14T09:00", "note": SCRIPT, "id": SCRIPT})
    assert [one["submitted_at"][:19] for one in await standing(march)] == ["2025-03-14T12:00:00"]
    for path in (url("actions", list="expected"), url("attention")):
        page = await ana.read(path)
        assert (SCRIPT in page, SCRIPT in html.unescape(page)) == (False, True)


async def test_a_document_is_dismissed_from_its_own_page_which_then_says_who_did_it_and_why(march):
    ana, address = await person(march, "ana"), url("document", subject=subject_of(REJECTED))
    ana.hidden = dict(hidden_in(await ana.read(address)))
    assert (await ana("dismiss", {"note": "Given up"}))[0] == 303
    ana.hidden = dict(hidden_in(page := await ana.read(address)))
    assert ("Needs attention" in page, "Dismissed by ana:</b> <bdi>Given up" in page) == (False, True)
    await ana("undo", {})
    assert "Needs attention: Open rejection" in await ana.read(address)
