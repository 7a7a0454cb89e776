"""Actions over HTTP, taken on one worker and seen on the other."""

import asyncio
import io
from zipfile import ZipFile

import pytest

from fiscalstream import limits
from streams.web.actions import desk
from tests.api.test_package import rows
from tests.support.access import bearer, call, new_token
from tests.support.build import at
from tests.support.desk import BOOK, note, rejected, subject
from tests.support.in_process import InProcessStack
from tests.support.stack import AUTH

VOID = BOOK | {"series": 1, "first": 500, "last": "501", "protocol": 135}
EXPECTED = {"app": "shop", "kind": "nfce", "company_id": "7001", "id": "LOST", "submitted_at": at(8)}
DISMISSAL = {"subject": subject(2), "note": "given up"}
EACH = pytest.mark.parametrize(("name", "body"), [("dismissals", DISMISSAL), ("voids", VOID), ("expected", EXPECTED)])


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    async with InProcessStack(tmp_path_factory.mktemp("actions")) as stack:
        await stack.publish(note(1), *map(rejected, range(2, 9)), note(600))
        stack.ana, stack.rui = [bearer(await new_token(stack, name, "operator")) for name in ("ana", "rui")]
        yield stack


def keyed(headers, key):
    return headers | {"Idempotency-Key": key}


@EACH
async def test_an_action_is_recorded_listed_and_undone_and_a_repeat_never_takes_it_again(cluster, name, body):
    path, other = f"/v1/{name}", cluster.workers[1]
    first = await call(cluster, "POST", path, body, keyed(cluster.ana, "k"))
    status, action = first
    assert (status, action["by"], action["undone_at"]) == (201, "ana", None)
    assert await call(cluster, "POST", path, body, keyed(cluster.ana, "k"), other) == first
    assert await cluster.everywhere(path) == [action]
    assert (await call(cluster, "POST", path, body | {"note": "else"}, keyed(cluster.ana, "k")))[0] == 422

    for _ in range(2):
        assert await call(cluster, "DELETE", f"{path}/{action['id']}", None, cluster.rui, other) == (204, None)
    assert await call(cluster, "POST", path, body, keyed(cluster.ana, "k")) == first
    assert await cluster.everywhere(path) == []
    (undone,) = await cluster.everywhere(f"{path}?with_undone=true")
    assert undone == action | {"undone_by": "rui", "undone_at": undone["undone_at"]}

    status, others = await call(cluster, "POST", path, body, keyed(cluster.rui, "k"))
    assert (status, others["id"] == action["id"]) == (201, False)
    wrong_list = "/v1/voids" if name != "voids" else "/v1/expected"
    assert (await call(cluster, "DELETE", f"{wrong_list}/{others['id']}"))[0] == 404
    assert (await call(cluster, "DELETE", f"{path}/{others['id']}"))[0] == 204


async def test_copies_of_one_request_at_once_make_one_action(cluster):
    body, headers = DISMISSAL | {"subject": subject(3)}, keyed(AUTH, "at once")
    found = await asyncio.gather(
        *(call(cluster, "POST", "/v1/dismissals", body, headers, w) for w in cluster.workers * 3)
    )
    assert found == [(201, *await cluster.everywhere(f"/v1/dismissals?subject={subject(3)}"))] * 6


async def test_a_list_that_was_applied_in_part_is_finished_by_its_repeat(cluster, monkeypatch):
    body, headers = [DISMISSAL | {"subject": subject(n)} for n in (4, 5, 4)], keyed(AUTH, "in part")
    with monkeypatch.context() as patched:
        patched.setattr(desk, "SECONDS", 0.05)
        patched.setattr(cluster.table, "write", lambda deliveries: cluster.table.run(deliveries[0]))
        assert (await call(cluster, "POST", "/v1/dismissals", body, headers))[0] == 503
    status, page = await call(cluster, "POST", "/v1/dismissals", body, headers)
    assert (status, [one["subject"] for one in page["items"]]) == (201, [subject(4), subject(5), subject(4)])
    assert await cluster.everywhere(f"/v1/dismissals?subject={subject(4)}") == page["items"][:1]


async def test_the_longest_list_of_the_longest_ids_is_taken(cluster):
    body = [EXPECTED | {"app": "bulk", "id": f"{n:0{limits.ID_CHARS}}"} for n in range(limits.ACTIONS_AT_ONCE + 1)]
    assert (await call(cluster, "POST", "/v1/expected", body))[0] == 400
    status, page = await call(cluster, "POST", "/v1/expected", body[1:])
    assert (status, len({one["id"] for one in page["items"]})) == (201, limits.ACTIONS_AT_ONCE)
    assert len(await cluster.listing("/v1/attention?app=bulk")) == limits.ACTIONS_AT_ONCE


@pytest.mark.parametrize(
    ("name", "body", "status", "said"),
    [
        ("dismissals", {"subject": subject(6)}, 400, "note is missing"),
        ("dismissals", DISMISSAL | {"note": "  "}, 400, "note is not valid"),
        ("dismissals", DISMISSAL | {"note": "x" * 501}, 400, "note is not valid"),
        ("dismissals", {"note": "x"}, 400, "either subject or dead_letter"),
        ("dismissals", DISMISSAL | {"by": "rui"}, 400, "by is not a field"),
        ("dismissals", [DISMISSAL, 7], 400, "item 2: the body must be a JSON object"),
        ("dismissals", [], 400, "from 1 to 1000"),
        ("dismissals", DISMISSAL | {"subject": subject(1)}, 409, "does not need attention"),
        ("dismissals", {"dead_letter": "0" * 64, "note": "x"}, 404, "no letter"),
        ("voids", VOID | {"kind": "nfse"}, 400, "kind is not valid"),
        ("voids", VOID | {"last": 499}, 400, "last is not valid"),
        ("voids", VOID | {"first": True}, 400, "first is not valid"),
        ("voids", VOID | {"issuer_tax_id": "11222333000182"}, 400, "issuer_tax_id is not valid"),
        ("voids", VOID | {"last": 700}, 409, "number 600 is used"),
        ("expected", EXPECTED | {"submitted_at": "2999-01-01T00:00:00Z"}, 400, "in the future"),
        ("expected", EXPECTED | {"id": ""}, 400, "id is not valid"),
    ],
)
async def test_a_request_that_cannot_be_granted_is_told_why_and_writes_nothing(cluster, name, body, status, said):
    before = await cluster.read(cluster.topics.deliveries)
    found, problem = await call(cluster, "POST", f"/v1/{name}", body)
    assert (found, said in problem["detail"]) == (status, True), problem
    assert await cluster.read(cluster.topics.deliveries) == before


@pytest.mark.parametrize(
    ("data", "key", "status"),
    [(b"{", "k", 400), (b'"\\ud800"', "k", 400), (None, "k" * 257, 400), (b" " * 2**21, "k", 413)],
    ids=["not JSON", "a lone surrogate", "a long key", "too large"],
)
async def test_a_malformed_body_or_key_is_refused(cluster, data, key, status):
    body = {"data": io.BytesIO(data)} if data else {"json": EXPECTED}
    async with cluster.http.post(cluster.worker.url + "/v1/expected", headers=keyed(AUTH, key), **body) as answer:
        assert answer.status == status


async def test_the_package_lists_a_void_with_no_xml_and_a_document_with_no_answer(cluster):
    await call(cluster, "POST", "/v1/voids", VOID)
    await call(cluster, "POST", "/v1/expected", EXPECTED)
    async with cluster.http.get(f"{cluster.worker.url}/v1/months/2026-12.zip?app=shop", headers=AUTH) as answer:
        package = {"resumo.xlsx": ZipFile(io.BytesIO(await answer.read())).read("resumo.xlsx")}
    voided = [row for row in rows(package, "Quebras e inutilizações") if row["Situação"] == "Inutilizado"]
    assert [(row["Do número"], row["Ao número"], row["Protocolo"]) for row in voided] == [(500, 501, "135")]
    assert "XML de inutilização" in [row["Arquivo"] for row in rows(package, "Arquivos ausentes")]
    due = {row["ID"]: row.get("Prazo") for row in rows(package, "Pendências")}
    assert (due["LOST"], str(due["N8"])[:10]) == (None, "2027-01-10")
