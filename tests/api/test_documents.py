import asyncio
from datetime import datetime, timedelta, timezone
from urllib.parse import urlencode

import pytest
from yarl import URL

from fiscalstream import subjects
from fiscalstream.filters import DocumentFilters
from fiscalstream.models import FLAGS
from streams.queries import cursors
from tests.api.fake_documents import fake_document, subject_of
from tests.support.stack import AUTH

FILTERS = sorted(DocumentFilters.model_fields.keys() - {"limit", "cursor", "updated_since", "issued_from", "issued_to"})


def values_of(document, name):
    if name in ("access_key", "number", "series"):
        return [document[name], *(other[name] for other in document["other_keys"])]
    return document["flags"] if name == "flag" else [document[name.removesuffix("_any_case")]]


def by_subject(documents):
    assert len({d["subject"] for d in documents}) == len(documents)
    return {d["subject"]: d for d in documents}


async def listed(cluster):
    """What the status topic says that the lists hold."""
    return [d for d in (await cluster.documents()).values() if d["status"] != "merged"]


async def found(cluster, **filters):
    return await cluster.everywhere("/v1/documents?" + urlencode(filters))


@pytest.fixture
async def truth(cluster):
    return await listed(cluster)


async def test_a_key_answers_for_itself_on_either_worker(cluster, truth):
    reissued = next(document for document in truth if document["other_keys"] and document["app"] == "shop")
    for one, clearance in ((reissued, "release"), (reissued["other_keys"][0], "hold")):
        expected = {name: one[name] for name in ("access_key", "status", "flags", "number", "series")}
        for worker in cluster.workers:
            answer = await cluster.view(f"/v1/keys/NFe{one['access_key']}?app=shop", worker)
            assert answer == (200, expected | {"clearance": clearance, "subject": reissued["subject"]})
    assert (await cluster.view(f"/v1/keys/{'1' * 44}"))[0] == 404


@pytest.mark.parametrize("body", [b"", b"[]", b'{"partitions": [], "arguments": 1, "more": 2}'])
async def test_a_malformed_question_of_a_peer_is_refused(cluster, body):
    async with cluster.http.post(f"{cluster.worker.url}/internal/views/document", data=body, headers=AUTH) as answer:
        assert answer.status == 400


async def test_either_worker_has_every_document_as_last_published(cluster):
    for subject, document in (await cluster.documents()).items():
        for worker in cluster.workers:
            assert await cluster.view(f"/v1/documents/{subject}", worker) == (200, document)


@pytest.mark.parametrize("name", FILTERS)
async def test_each_filter_finds_what_the_status_topic_says(cluster, truth, name):
    values = sorted({value for d in truth for value in values_of(d, name) if value})
    assert values
    for value in values[:: 1 + len(values) // 8]:
        expected = [d for d in truth if value in values_of(d, name)]
        assert by_subject(await found(cluster, **{name: value})) == by_subject(expected)


async def test_filters_narrow_each_other(cluster, truth):
    wanted = {"app": "shop", "kind": "nfce", "company_id": "7001", "status": "authorized", "month": "2026-12"}
    expected = [d for d in truth if wanted.items() <= d.items()]
    assert expected
    assert by_subject(await found(cluster, **wanted)) == by_subject(expected)
    assert await found(cluster, **wanted, flag=FLAGS[0]) == []


@pytest.mark.parametrize("text", ["PDV01", "PDV01*", '" OR "', "' OR 1=1 --", "%", "a NOT b", "\0"])
async def test_a_filter_is_matched_whole_and_is_never_a_query(cluster, text):
    assert await found(cluster, id=text) == []


async def test_a_document_leaves_the_lists_that_it_no_longer_fits(cluster):
    note = fake_document("nfe", "20000000000107")
    await cluster.deliver(note.verdict("VALIDATED", 60))
    assert [d["id"] for d in await found(cluster, access_key=note.key, status="authorized")] == [None]
    await cluster.deliver(note.result("authorized"), note.cancellation(3600))

    assert await found(cluster, access_key=note.key, status="authorized") == []
    assert [(d["id"], d["status"]) for d in await found(cluster, access_key=note.key)] == [(note.id, "canceled")]
    _, merged = await cluster.view(f"/v1/documents/shop/nfe/{note.key}")
    assert (merged["status"], merged["merged_into"]) == ("merged", subject_of(note))
    assert by_subject(await found(cluster)) == by_subject(await listed(cluster))


async def test_a_key_is_found_as_people_paste_it(cluster, truth):
    document = next(d for d in truth if d["kind"] == "nfe" and not (d["access_key"] or "0").isdigit())
    key = document["access_key"]
    groups = [key[n : n + 4] for n in range(0, 44, 4)]
    for pasted in (" ".join(groups), ".".join(groups), "\xa0".join(groups), f"NFe{key}", f" {key.lower()}\n"):
        assert await found(cluster, access_key=pasted) == [document]


async def test_a_tax_id_is_found_with_its_punctuation(cluster):
    assert await found(cluster, issuer_tax_id="12.abc.345/01de-35") == (
        plain := await found(cluster, issuer_tax_id="12ABC34501DE35")
    )
    assert plain


async def test_a_document_is_found_by_its_other_keys(cluster, truth):
    document = next(d for d in truth if d["other_keys"])
    assert await found(cluster, access_key=document["other_keys"][0]["access_key"]) == [document]


@pytest.mark.parametrize("narrowed_by", [None, "kind", "id"])
async def test_updated_since_is_inclusive_and_runs_oldest_first(cluster, truth, narrowed_by):
    def updated(document):
        return datetime.fromisoformat(document["updated_at"])

    middle = sorted((d for d in truth if d["id"]), key=updated)[len(truth) // 2]
    more = {narrowed_by: middle[narrowed_by]} if narrowed_by else {}
    items = await found(cluster, updated_since=middle["updated_at"], **more)

    expected = [d for d in truth if updated(d) >= updated(middle) and more.items() <= d.items()]
    assert by_subject(items) == by_subject(expected)
    assert items == sorted(items, key=updated)
    just_after = updated(middle) + timedelta(milliseconds=1)
    assert middle not in await found(cluster, updated_since=just_after.isoformat(), **more)
    with_bare_plus = updated(middle).astimezone(timezone(timedelta(hours=1))).isoformat()
    assert await cluster.listing(f"/v1/documents?{urlencode(more)}&updated_since={with_bare_plus}") == items


async def test_paging_while_documents_arrive_and_change_neither_skips_nor_repeats(cluster):
    fakes = [fake_document("nfce", "20000000000280", n) for n in range(1, 41)]
    await cluster.deliver(*(one.result("authorized") for one in fakes[:20]))
    changes = [
        [new.result("authorized"), old.result("canceled", 60)] for old, new in zip(fakes[:20], fakes[20:], strict=True)
    ]
    path, seen, cursor = "/v1/documents?issuer_tax_id=20000000000280&limit=2", [], ""
    for turn in range(11):
        _, page = await cluster.view(path + cursor, cluster.workers[turn % 2])
        seen += [d["id"] for d in page["items"]]
        if page["next"] is None:
            break
        cursor = f"&cursor={page['next']}"
        await cluster.play(changes[turn] + changes[-1 - turn])
        while (await cluster.view(f"/v1/documents/{subject_of(fakes[20 + turn])}"))[0] != 200:
            await asyncio.sleep(0.02)
    await cluster.settle()
    assert sorted(seen) == [one.id for one in fakes[:20]]


ODD_IDS = ["a/b", "ação nº 1", "100%", "%2F", "..", ".", "a/../b", "a?b#c", "a+b", "a\nb", "{x}", "x.csv", "😀" * 256]


async def test_an_odd_id_is_found_by_subject_by_filter_and_in_history(cluster):
    await cluster.deliver(
        *(fake_document("nfce", "20000000000360", company="a/é").result("authorized", Id=odd) for odd in ODD_IDS)
    )
    for odd in ODD_IDS:
        subject = subjects.join("shop", "nfce", "a/é", odd)
        (document,) = await found(cluster, id=odd, company_id="a/é")
        assert (document["subject"], document["id"]) == (subject, odd)
        for worker in cluster.workers:
            assert await cluster.view(f"/v1/documents/{subject}", worker) == (200, document)
            assert len((await cluster.view(f"/v1/history/{subject}", worker))[1]["items"]) == 1
    assert (await cluster.view("/v1/documents/%73hop/nfce/a%2f%c3%a9/%2E%2E"))[1]["id"] == ".."
    assert (await cluster.view("/v1/documents/shop/nfce/a%2F%C3%A9/a/b"))[0] == 404


async def refusal(cluster, path, headers=AUTH, method="GET"):
    async with cluster.http.request(method, URL(cluster.worker.url + path, encoded=True), headers=headers) as answer:
        assert answer.content_type == "application/problem+json"
        problem = await answer.json()
        assert problem["status"] == answer.status
        return answer, problem["detail"]


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("documents?stauts=authorized", "stauts is not a filter here: use limit"),
        ("documents?status=paid", "status"),
        ("documents?status=merged", "status"),
        ("documents?kind=nfe&kind=nfce", "twice"),
        ("documents?kind=mdfe", "kind"),
        ("documents?flag=red", "flag"),
        ("documents?clearance=maybe", "clearance"),
        ("documents?month=2026-13", "month"),
        ("documents?issuer_tax_id=123", "CNPJ"),
        ("documents?updated_since=yesterday", "ISO 8601"),
        ("documents?id=", "id"),
        ("documents?id=" + "x" * 257, "256"),
        ("documents?limit=0", "limit"),
        ("documents?limit=1001", "limit"),
        ("documents?limit=many", "limit"),
        ("documents?cursor=%C3%A9", "cursor"),
        ("documents?cursor=" + cursors.write("notices", [-1]), "cursor"),
        ("documents?cursor=" + cursors.write("documents", [-(2**63)]), "cursor"),
        ("documents?cursor=" + cursors.write("documents", ["1"]), "cursor"),
        ("documents?updated_since=2026-01-01&cursor=" + cursors.write("documents", [-1]), "cursor"),
        ("documents/shop/nfe/1/1?limit=1", "use wait, after"),
        ("history/shop/nfe/1/1?app=shop", "app"),
        ("notices?kind=nfe", "kind"),
        ("dead-letters?reason=not_json", "reason"),
        ("feed?app=shop", "takes none"),
        ("attention?why=because", "why"),
        ("months/12-2026", "YYYY-MM"),
        ("months/2026-12.pdf", "YYYY-MM"),
        ("months/2026-13.csv", "YYYY-MM"),
        ("months/2026-12.xlsx?limit=1", "limit"),
    ],
    ids=lambda text: text[:50],
)
async def test_an_impossible_request_is_a_400_that_names_the_fault(cluster, path, named):
    answer, detail = await refusal(cluster, f"/v1/{path}")
    assert answer.status == 400
    assert named in detail


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", "Bearer é", "Basic " + AUTH["Authorization"][7:]])
async def test_nothing_under_v1_nor_a_peers_view_opens_without_the_token(cluster, truth, header):
    subject = truth[0]["subject"]
    paths = ["documents", f"documents/{subject}", f"history/{subject}", "notices", "dead-letters", "feed", "attention"]
    paths += ["months/2026-12", "months/2026-12.csv", "months/2026-12.xlsx"]
    requests = [("GET", f"/v1/{path}") for path in paths] + [("GET", "/%761/feed"), ("POST", "/internal/views/lag")]
    for method, path in requests:
        answer, _ = await refusal(cluster, path, {"Authorization": header} if header else {}, method)
        assert (answer.status, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "path", ["documents/shop/nfe/7001/none", "history/shop/nfe/7001/none", "documents/shop", "documents/%FF%", "none"]
)
async def test_what_does_not_exist_is_a_404(cluster, path):
    assert (await refusal(cluster, f"/v1/{path}"))[0].status == 404


@pytest.mark.parametrize("target", [b"/v1/documents/shop/nfe/1/\xe7", b"/v1/documents?id=\xe7", b"/v1/feed?\xe7=1"])
async def test_bytes_that_are_not_utf8_are_no_server_error(cluster, target):
    reader, writer = await asyncio.open_connection("127.0.0.1", cluster.worker.port)
    writer.write(b"GET %b HTTP/1.0\r\nAuthorization: %b\r\n\r\n" % (target, AUTH["Authorization"].encode()))
    status = (await reader.read()).split()[1]
    writer.close()
    assert status in (b"400", b"404")


async def test_the_api_is_read_only(cluster):
    answer, _ = await refusal(cluster, "/v1/documents", method="DELETE")
    assert (answer.status, answer.headers["Allow"]) == (405, "GET,HEAD")
