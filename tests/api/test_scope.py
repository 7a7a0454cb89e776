"""What a token that is limited to issuers or to an app sees, on every route of two workers."""

import csv
import io
import re
from collections import Counter
from dataclasses import replace
from zipfile import ZipFile

import pytest
from yarl import URL

from fiscalstream import tax_ids, xmlfiles
from fiscalstream.archive import reports
from fiscalstream.archive.storage import Archive
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.simulator import note_pdf, note_xml, void_xml
from streams.queries import views
from streams.queries.scope import Scope
from streams.web.access.caller import API_TOKEN as ROOT
from streams.web.api import handlers
from streams.web.api.context import WORKER
from streams.web.server import application
from tests.api.fake_documents import dead_letter, fake_document
from tests.api.test_changes import to_the_end
from tests.api.test_package import archived
from tests.support.access import bearer, call, new_token, session_of
from tests.support.in_process import InProcessStack
from tests.support.stack import API_TOKEN

MONTH, ISSUED = "2026-12", "2026-12-10T15:00:00Z"
# A route that is not here is walked, and must show somebody's data to API_TOKEN, or else the walk has proved nothing.
HOLD_NO_DATA = {
    *(f"GET {path}" for path in ("/", "/healthz", "/readyz", "/metrics", "/openapi.json", "/asyncapi.json")),
    *(f"GET /console{path}" for path in ("", "/sign-in", "/language", "/static")),
    "GET /schemas/{name}",
    "POST /console/sign-in",
    "POST /console/sign-out",
}
TESTED_IN_TEST_TOKENS = {"POST /v1/tokens", "DELETE /v1/tokens/{name}", "POST /internal/views/{view}"}
ACTIONS = ("dismissals", "voids", "expected")
TESTED_BELOW = {route for name in ACTIONS for route in (f"POST /v1/{name}", f"DELETE /v1/{name}/{{action_id}}")}
TESTED_IN_CONSOLE = {f"POST /console/{name}" for name in ("dismiss", "void", "expect", "undo")}  # its test_actions.py


class Branch:
    """An issuer with one of everything. Whatever is its own holds one of its `marks`."""

    def __init__(self, name, cnpj, app="shop"):
        self.name, self.app, self.tax_id, self.company = name, app, tax_ids.with_cnpj_digits(cnpj), f"{name}-company"
        self.sold, self.rejected, self.keyless = (self.document("nfce", n) for n in (1, 3, 4))
        self.merged, self.key_only = self.document("nfe", 1), self.document("nfe", 2)
        self.marks = [self.tax_id, tax_ids.formatted(self.tax_id), name]

    def document(self, kind, number):
        return fake_document(kind, self.tax_id, number, ISSUED, self.company)

    def subject(self, one):
        return f"{self.app}/{one.kind}/{self.company}/{one.id}"

    async def play(self, stack):
        await stack.play([self.merged.cancellation(60), self.key_only.cancellation(60)], self.app)
        webhooks = [one.result("authorized") for one in (self.sold, self.merged)]
        webhooks += [self.rejected.result("rejected", reason="778 - NCM"), self.sold.email()]
        webhooks += [self.keyless.result("rejected", reason="778 - NCM", ChaveAcesso=None)]
        await stack.play([*webhooks, dead_letter(self.document("nfce", 9))], self.app)
        for kind, content in (("xml", note_xml(self.sold.key)), ("pdf", note_pdf(self.sold.key))):
            await archived(stack, self.sold, self.sold.key, content, kind, self.app)
        (void,) = xmlfiles.read(content := void_xml(2, 2, tax_id=self.tax_id))
        stored = await stack.archive.put("void", self.tax_id, content)
        await stack.publish(reports.Batch(self.app, f"{self.name}-batch").voided(void, stored.sha256, len(content)))
        await new_token(stack, f"{self.name}-till", issuer_tax_ids=[self.tax_id], app=self.app)
        self.actions = {name: (await call(stack, "POST", f"/v1/{name}", body))[1] for name, body in self.bodies(50)}
        dismissal = {"subject": self.actions["expected"]["subject"], "note": "seen"}
        self.actions["dismissals"] = (await call(stack, "POST", "/v1/dismissals", dismissal))[1]

    def bodies(self, n):
        void = {"issuer_tax_id": self.tax_id, "series": "1", "first": n, "last": n, "protocol": "135"}
        expected = {"company_id": self.company, "id": f"lost-{n}", "submitted_at": ISSUED}
        return [
            (name, {"app": self.app, "kind": "nfce"} | body) for name, body in (("voids", void), ("expected", expected))
        ]

    def addresses(self, path):
        """Ways to ask a route about this branch: by each kind of name in the path, and by each filter."""
        keys = [one.key for one in (self.sold, self.rejected, self.key_only)]
        subjects = [self.subject(self.sold), self.subject(self.keyless)]
        subjects += [f"{self.app}/nfe/{one.key}" for one in (self.merged, self.key_only)]
        path = path.replace("{month}", MONTH)
        for name, values in (("{subject}", subjects), ("{access_key}", keys)):
            if name in path:
                queries = ["", "?wait=0"] if path.startswith("/v1/documents/") else [""]
                return [URL(path.replace(name, value) + query) for value in values for query in queries]
        queries = [{}, {"issuer_tax_id": self.tax_id}, {"app": self.app}]
        queries += {
            "/v1/documents": [{"updated_since": "2020-01-01"}, {"company_id": self.company}, {"access_key": keys[0]}],
            "/v1/notices": [{"access_key": keys[0]}],
            "/v1/keys": [{"access_keys": ",".join(keys)}],
            "/console/documents": [{"q": text} for text in (*keys, self.sold.id, "1")],
            "/console/document": [{"subject": subject} for subject in subjects],
            "/console/actions": [{"list": name} for name in ACTIONS],
            "/console/file": [{"key": keys[0], "form": "xml"}],
        }.get(path, [])
        return [
            URL(path).with_query(query | ({"month": MONTH} if "/console/month" in path else {})) for query in queries
        ]


MINE, THEIRS = Branch("mine", "112223330001"), Branch("theirs", "998887770001")
ELSEWHERE = Branch("elsewhere", "457231740001", app="elsewhere")
# Nothing of these is ever delivered.
NOBODY, NOWHERE = Branch("nobody", "556667770001"), Branch("nowhere", "556667770001", app="nowhere")
OF_MINE = {"issuer_tax_ids": [MINE.tax_id]}

# One id each of a company that has issued under both issuers.
SHARED, MOVED, UNKNOWN = (fake_document("nfce", MINE.tax_id, n, ISSUED, "both") for n in (20, 21, 22))


def under_theirs(one):
    return replace(one, tax_id=THEIRS.tax_id)


@pytest.fixture(scope="module")
async def cluster(tmp_path_factory):
    stack = InProcessStack(tmp_path_factory.mktemp("scope"))
    stack.variables["ARCHIVE_URL"] = (stack.root / "archive").as_uri()
    async with stack:
        stack.archive = Archive.of(stack.settings)
        for branch in (MINE, THEIRS, ELSEWHERE):
            await branch.play(stack)
        await stack.play([under_theirs(SHARED).result("authorized"), under_theirs(MOVED).result("rejected")])
        await stack.play([one.result("authorized", 60) for one in (SHARED, MOVED)])
        await stack.play([UNKNOWN.result("rejected", ChaveAcesso=None), UNKNOWN.envelope("email.failed", 9, id="x")])
        stack.mine = bearer(await new_token(stack, "branch", **OF_MINE))
        yield stack


def text_of(body):
    if not body.startswith(b"PK"):
        return re.sub(r'<p id="issuers">.*', "", body.decode(errors="replace"))  # the token's own, in the footer
    with ZipFile(io.BytesIO(body)) as archive:
        return "\n".join(name + "\n" + text_of(archive.read(name)) for name in archive.namelist())


async def fetched(cluster, address, headers):
    async with cluster.http.get(cluster.worker.url + str(address), headers=headers, allow_redirects=False) as answer:
        named = [answer.headers.get(name, "") for name in ("Location", "Content-Disposition")]
        return answer.status, "\n".join([*named, text_of(await answer.read())])


async def headers_of(cluster, secret):
    return bearer(secret) | await session_of(cluster, secret)


async def tells_of(cluster, path, headers, branch, absent):
    """The first address of the route at which a branch can be told from one that does not exist."""
    for address, other in zip(branch.addresses(path), absent.addresses(path), strict=True):
        status, text = await fetched(cluster, address, headers)
        assert status < 500, (address, text)
        is_alike = other == address or "is not a filter here" in text
        usual_status, usual = (status, text) if is_alike else await fetched(cluster, other, headers)
        # An answer may quote the request, so a mark counts only beyond what the absent branch's answer has.
        if (status, *map(text.count, branch.marks)) != (usual_status, *map(usual.count, absent.marks)):
            return str(address)
    return None


def routes_of(app):
    for resource in app.router.resources():
        if subapp := resource.get_info().get("app"):
            yield from routes_of(subapp)
        else:
            yield from (f"{route.method} {resource.canonical}" for route in resource if route.method != "HEAD")


def paths_to_walk(cluster):
    found = set(routes_of(application(cluster.worker.context))) - HOLD_NO_DATA
    found -= TESTED_BELOW | TESTED_IN_TEST_TOKENS | TESTED_IN_CONSOLE
    assert [route for route in found if not route.startswith("GET ")] == [], "test these with a scoped token"
    return sorted(route.removeprefix("GET ") for route in found)


@pytest.mark.parametrize(
    ("limits", "hidden", "absent"),
    [(OF_MINE, THEIRS, NOBODY), ({"app": "shop"}, ELSEWHERE, NOWHERE)],
    ids=["issuer", "app"],
)
async def test_no_route_tells_of_what_is_out_of_scope(cluster, limits, hidden, absent):
    headers = await headers_of(cluster, await new_token(cluster, f"walker-{len(hidden.name)}", "admin", **limits))
    leaks = [await tells_of(cluster, path, headers, hidden, absent) for path in paths_to_walk(cluster)]
    assert list(filter(None, leaks)) == []


async def test_the_walk_reaches_data_on_every_route(cluster):
    headers = await headers_of(cluster, API_TOKEN)
    paths = paths_to_walk(cluster)
    assert [path for path in paths if not await tells_of(cluster, path, headers, ELSEWHERE, NOWHERE)] == []


async def test_the_walk_catches_a_handler_that_goes_around_the_scope(cluster, monkeypatch):
    monkeypatch.setattr(handlers, "queries_of", lambda request: request.config_dict[WORKER].queries_for(ROOT))
    assert await tells_of(cluster, "/v1/notices", cluster.mine, THEIRS, NOBODY)


async def test_every_route_shows_a_token_what_is_its_own(cluster):
    headers = await headers_of(cluster, await new_token(cluster, "own", "admin", **OF_MINE))
    silent = [path for path in paths_to_walk(cluster) if not await tells_of(cluster, path, headers, MINE, NOBODY)]
    without_issuers = ["/console/dead-letters", "/v1/dead-letters", "/v1/imports"]
    assert set(silent) == {*without_issuers, "/v1/feed", "/console/", "/console/expect"}  # only counts and apps


async def test_a_token_with_an_app_gets_the_lists_that_the_filter_gives(cluster):
    headers = bearer(await new_token(cluster, "app", app=ELSEWHERE.app))
    for name in ("documents", "notices", "dead-letters", "attention", "imports", "issuers", f"months/{MONTH}"):
        status, page = await cluster.view(f"/v1/{name}", headers=headers)
        assert page["items"]
        assert (status, page) == await cluster.view(f"/v1/{name}?app={ELSEWHERE.app}")


async def listed(cluster, path, limit=1000):
    """Page by page, from either worker in turn."""
    pages, query = [], {"limit": limit}
    while True:
        address = URL(path).extend_query(query).raw_path_qs
        _, page = await cluster.view(address, cluster.workers[len(pages) % 2], cluster.mine)
        pages.append(page["items"])
        if page["next"] is None:
            return pages
        query["cursor"] = page["next"]


@pytest.mark.parametrize("name", ["documents", "documents?updated_since=2020-01-01", "attention", "notices"])
async def test_the_scope_is_applied_before_paging(cluster, name):
    (whole,) = await listed(cluster, f"/v1/{name}")
    pages = await listed(cluster, f"/v1/{name}", limit=1)
    assert whole
    assert pages[: len(whole)] == [[item] for item in whole]
    assert not any(pages[len(whole) :])


async def test_a_document_is_shown_by_its_issuer_or_its_companys_only_one_and_with_all_its_keys_or_not_at_all(cluster):
    shown = {MINE.subject(one) for one in (MINE.sold, MINE.rejected, MINE.keyless, MINE.merged)}
    shown |= {f"shop/nfe/{MINE.key_only.key}", f"shop/nfce/both/{MOVED.id}"}
    assert {document["subject"] for document in (await listed(cluster, "/v1/documents"))[0]} == shown
    shown.add(f"shop/nfe/{MINE.merged.key}")
    published = await cluster.documents()
    answers = {subject: (await cluster.view(f"/v1/documents/{subject}", headers=cluster.mine)) for subject in published}
    assert {subject for subject, answer in answers.items() if answer == (200, published[subject])} == shown
    assert {status for subject, (status, _) in answers.items() if subject not in shown} == {404}

    changes, _ = await to_the_end(cluster, "limit=1000", headers=cluster.mine)
    latest = [change["data"]["document"] for change in changes]
    assert {one["subject"] for one in latest if one == published[one["subject"]]} == shown
    both = bearer(await new_token(cluster, "both", issuer_tax_ids=[MINE.tax_id, THEIRS.tax_id]))
    statuses = [
        (await cluster.view(f"/v1/documents/shop/nfce/both/{one.id}", headers=both))[0] for one in (SHARED, UNKNOWN)
    ]
    assert statuses == [200, 404]


async def test_the_changes_of_an_issuer_are_of_what_that_filter_lists(cluster):
    published = await cluster.documents()
    changes, _ = await to_the_end(cluster, f"limit=1000&issuer_tax_id={MINE.tax_id}")
    latest = [one for change in changes if (one := change["data"]["document"]) == published[one["subject"]]]
    filtered = await cluster.listing(f"/v1/documents?issuer_tax_id={MINE.tax_id}")
    assert {one["subject"] for one in latest if one["status"] != "merged"} == {one["subject"] for one in filtered}
    assert (await to_the_end(cluster, f"issuer_tax_id={THEIRS.tax_id}", headers=cluster.mine))[0] == []


async def test_a_key_and_a_book_are_their_issuers_even_where_the_document_is_not_shown(cluster):
    assert (await cluster.view(f"/v1/keys/{SHARED.key}", headers=cluster.mine))[1]["status"] == "authorized"
    books, narrowed = f"/v1/months/{MONTH}", f"?issuer_tax_id={MINE.tax_id}"
    assert await cluster.view(books, headers=cluster.mine) == await cluster.view(books + narrowed)
    answers = await cluster.view(f"{books}.csv", headers=cluster.mine), await cluster.view(f"{books}.csv{narrowed}")
    ours, whole = ([row["access_key"] for row in csv.DictReader(io.StringIO(text))] for _, text in answers)
    assert ours == whole
    assert SHARED.key in ours


async def test_a_history_leaves_out_an_attempt_under_another_issuer(cluster):
    path = f"/v1/history/shop/nfce/both/{MOVED.id}"
    assert [entry["event_type"] for entry in await cluster.listing(path)] == ["nfce.rejected", "nfce.authorized"]
    assert [entry["event_type"] for entry in (await listed(cluster, path))[0]] == ["nfce.authorized"]


async def test_counts_are_those_of_the_tokens_own_lists(cluster):
    await cluster.play([MINE.document("nfse", 1).email(), THEIRS.document("nfse", 1).email()])
    (documents,), (notices,), (attention,) = [
        await listed(cluster, f"/v1/{n}") for n in ("documents", "notices", "attention")
    ]
    _, feed = await cluster.view("/v1/feed", headers=cluster.mine)
    expected = Counter((one["kind"], one["status"]) for one in documents)
    expected["nfce", "authorized"] += 1  # SHARED, which shows a key of ours
    assert {(count["kind"], count["status"]): count["documents"] for count in feed["documents"]} == expected
    assert (feed["notices"], len(notices), feed["dead_letters"], feed["last_events"], feed["hourly"]) == (
        2,
        2,
        0,
        [],
        [],
    )
    counts = await cluster.table.queries_within(Scope.of(None, [MINE.tax_id])).attention_counts()
    assert counts == Counter(item["why"] for item in attention) == {"open_rejection": 2}


@pytest.mark.parametrize(("limits", "hidden"), [(OF_MINE, THEIRS), ({"app": "shop"}, ELSEWHERE)], ids=["issuer", "app"])
async def test_an_action_takes_an_operator_within_whose_scope_it_is(cluster, limits, hidden):
    operator = bearer(await new_token(cluster, f"operator-{hidden.name}", "operator", **limits))
    for branch, headers, status in ((hidden, operator, 404), (MINE, cluster.mine, 403), (MINE, operator, 201)):
        for name, body in [
            *branch.bodies(60),
            ("dismissals", {"subject": branch.subject(branch.keyless), "note": "x"}),
        ]:
            found, action = await call(cluster, "POST", f"/v1/{name}", body, headers)
            assert found == status, (name, action)
            taken = action if status == 201 else branch.actions[name]
            undone, _ = await call(cluster, "DELETE", f"/v1/{name}/{taken['id']}", None, headers)
            assert undone == (204 if status == 201 else status), name

    letter = next(one for one in await cluster.listing("/v1/dead-letters") if hidden.company in one["key"])
    for target in ({"dead_letter": letter["id"]}, {"subject": hidden.actions["expected"]["subject"]}):
        assert (await call(cluster, "POST", "/v1/dismissals", target | {"note": "x"}, operator))[0] == 404


async def test_a_company_of_two_issuers_and_their_document_and_email_are_not_one_issuers_to_act_on(cluster):
    operator = bearer(await new_token(cluster, "one-of-two", "operator", **OF_MINE))
    shared = {"subject": f"shop/nfce/both/{SHARED.id}", "note": "x"}
    expected = {"app": "shop", "kind": "nfce", "company_id": "both", "id": "x"}
    await cluster.play([branch.rejected.email(failure="no such mailbox") for branch in (MINE, THEIRS)])
    mine, theirs = [
        {"subject": one["subject"], "note": "x"}
        for branch in (MINE, THEIRS)
        for one in await cluster.listing(f"/v1/attention?why=email_failed&issuer_tax_id={branch.tax_id}")
    ]
    asked = [("dismissals", shared), ("expected", expected), ("dismissals", theirs), ("dismissals", mine)]
    assert [(await call(cluster, "POST", f"/v1/{name}", body, operator))[0] for name, body in asked] == [404] * 3 + [
        201
    ]
    _, dismissal = await call(cluster, "POST", "/v1/dismissals", shared)
    assert dismissal not in (await listed(cluster, "/v1/dismissals"))[0]


async def test_issuers_names_come_from_both_workers_and_only_within_the_scope(cluster):
    context = cluster.worker.context
    assert (await context.queries_for(ROOT).issuer_names()).keys() == {one.tax_id for one in (MINE, THEIRS, ELSEWHERE)}
    assert list(await context.queries_for(ROOT._replace(scope=Scope.of(None, [MINE.tax_id]))).issuer_names()) == [
        MINE.tax_id
    ]


async def test_a_view_that_knows_nothing_of_scope_is_refused(cluster, monkeypatch):
    monkeypatch.setitem(views.SETS, "new", lambda db: db.execute("SELECT 1"))
    assert await cluster.table.queries.router.collect("new")
    with pytest.raises(NeedsOperatorError, match="cannot be limited"):
        await cluster.table.queries_within(Scope("shop")).router.collect("new")
