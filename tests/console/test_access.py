"""The real web server of a worker that has not reached Kafka: all that happens before a view is asked."""

import time

import aiohttp
import pytest
from yarl import URL

from fiscalstream.hosting import listen
from fiscalstream.settings import Settings
from streams.web.access.tokens import Tokens
from streams.web.console import session
from streams.web.console.pages import actions, document, lists, month, overview, search
from streams.web.server import serving
from tests.support.stack import API_TOKEN
from tests.support.table import ListLog, waiting_worker

ROUTES = [route for page in (overview, search, document, month, lists, actions) for route in page.routes]
PAGES = ["/console" + route.path for route in ROUTES if route.method == "GET"]
PAGES[PAGES.index("/console/file")] += "?form=xml&key=1"


def cookie(token=API_TOKEN, lasts=600):
    value = session.signed(token, session.Session(int(time.time()) + lasts, "id", ""))
    return {"Cookie": f"{session.COOKIE}={value}"}


@pytest.fixture
def worker():
    return waiting_worker(Settings(api_token=API_TOKEN))


@pytest.fixture
async def ask(worker):
    with listen("127.0.0.1", 0) as listener:
        base = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(worker, listener), aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as http:

            async def ask(path, method="GET", **options):
                url = URL(base + path, encoded=True)
                async with http.request(method, url, allow_redirects=False, **options) as answer:
                    answer.page = await answer.text()
                    return answer

            yield ask


async def sign_in(ask, query="", **options):
    return await ask("/console/sign-in" + query, "POST", data={"token": API_TOKEN}, **options)


async def test_the_root_leads_to_the_console(ask):
    assert [(await ask(path)).headers["Location"] for path in ("/", "/console")] == ["/console/"] * 2


@pytest.mark.parametrize("kind", ["none", "expired", "of another token", "prolonged", "the token", "not ASCII"])
async def test_no_page_opens_without_a_valid_cookie(ask, kind):
    headers = {
        "none": {},
        "expired": cookie(lasts=-1),
        "of another token": cookie("an-earlier-token"),
        "prolonged": {"Cookie": cookie(lasts=-1)["Cookie"].replace("=", "=9")},
        "the token": {"Cookie": f"{session.COOKIE}={API_TOKEN}"},
        "not ASCII": {"Cookie": f"{session.COOKIE}=ação.é"},
    }[kind]
    for path in [*PAGES, "/console/no-such-page"]:
        answer = await ask(path, headers=headers)
        assert (answer.status, URL(answer.headers["Location"]).path, answer.page) == (303, "/console/sign-in", "")


async def test_the_cookie_is_hidden_from_scripts_expires_and_does_not_hold_the_token(ask):
    answer = await sign_in(ask)
    given = answer.cookies[session.COOKIE]
    assert (given["httponly"], given["samesite"], given["path"], given["secure"]) == (True, "Lax", "/console/", "")
    assert int(given.value.partition(".")[0]) <= time.time() + int(given["max-age"]) <= time.time() + 12 * 3600
    assert API_TOKEN not in str(answer.headers)


async def test_the_cookie_does_not_open_the_query_api(ask):
    assert (await ask("/v1/feed", headers=cookie())).status == 401


@pytest.mark.parametrize(
    "headers",
    [{"X-Forwarded-Proto": "https"}, {"X-Forwarded-Proto": "HTTPS, http"}, {"Forwarded": "for=192.0.2.1;proto=https"}],
)
async def test_behind_an_https_proxy_the_cookie_is_secure(ask, headers):
    assert (await sign_in(ask, headers=headers)).cookies[session.COOKIE]["secure"]


@pytest.mark.parametrize("body", [b"token=almost-the-token", b"token=", b"", b"token=%ff\xff\x00"])
async def test_a_wrong_token_is_refused_and_neither_echoed_nor_logged(ask, body, capfd):
    answer = await ask(f"/console/sign-in?token={API_TOKEN}", "POST", data=body)
    assert (answer.status, dict(answer.cookies)) == (403, {})
    assert "wrong, revoked or expired" in answer.page
    assert "almost" not in answer.page + "".join(capfd.readouterr())


async def test_signing_in_leads_to_the_page_that_was_asked_for(ask):
    wanted = "/console/document?subject=shop/nfe/1/a%252Fb&cursor=x"
    form = URL((await ask(wanted)).headers["Location"], encoded=True)
    assert (await sign_in(ask, "?" + form.raw_query_string)).headers["Location"] == wanted


@pytest.mark.parametrize(
    "target",
    ["https://else.example/console/", "//else.example", "/\\else.example", "/console/..//else", "/console/?\r\nA: b"],
)
async def test_no_redirect_leaves_the_console(ask, worker, target):
    worker.start(None, None, Tokens(ListLog()))
    query = "?" + URL().with_query(next=target, to="pt").raw_query_string
    answers = [
        await sign_in(ask, query),
        await ask("/console/sign-in" + query, headers=cookie()),
        await ask("/console/language" + query),
    ]
    assert [answer.headers["Location"] for answer in answers] == ["/console/"] * 3


async def test_every_answer_has_the_strict_headers(ask):
    for path in [*PAGES, "/console/sign-in", "/console/static/base.css", "/console/no-such-page"]:
        for headers in ({}, cookie()):
            given = (await ask(path, headers=headers)).headers
            policy = dict(rule.split(" ", 1) for rule in given["Content-Security-Policy"].split("; "))
            assert set(policy.values()) == {"'none'", "'self'"}
            assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
            assert (given["Referrer-Policy"], given["Cache-Control"]) == ("no-referrer", "no-store")


async def test_a_recovering_worker_says_so_on_every_page_and_tries_again(ask):
    for path in PAGES:
        answer = await ask(path, headers=cookie())
        assert (answer.status, answer.headers["Refresh"]) == (503, "5")
        assert "The service is recovering" in answer.page
        assert "waiting for Kafka" in answer.page


async def test_a_failure_is_a_page_that_does_not_quote_the_error(ask, worker):
    class Broken:
        async def collect(self, *_, **__):
            raise ValueError("compras@cliente.example")

    worker.start(Broken(), None, Tokens(ListLog()))
    answer = await ask("/console/", headers=cookie())
    assert answer.status == 500
    assert "This page failed" in answer.page
    assert "cliente" not in answer.page


@pytest.mark.parametrize(
    ("accepted", "tag"),
    [("pt-BR,pt;q=0.9,en;q=0.8", "pt-BR"), ("en-US,pt;q=0.5", "en"), ("es, PT-pt;q=0.7", "pt-BR"), ("de", "en")],
)
async def test_the_language_is_the_first_of_ours_that_the_browser_lists(ask, accepted, tag):
    assert f'<html lang="{tag}"' in (await ask("/console/sign-in", headers={"Accept-Language": accepted})).page


async def test_no_form_is_taken_without_a_session(ask):
    for path in ("/console" + route.path for route in ROUTES if route.method == "POST"):
        assert (await ask(path, "POST", data={"note": "x"})).headers["Location"] == "/console/sign-in"


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
async def test_another_site_cannot_sign_a_browser_in(ask, site):
    answer = await sign_in(ask, headers={"Sec-Fetch-Site": site})
    assert (answer.status, dict(answer.cookies)) == (403, {})


async def test_a_refresh_is_redirected_without_a_session_and_fails_while_a_worker_recovers(ask):
    assert (await ask("/console/?as=refresh")).status == 303
    assert (await ask("/console/?as=refresh", headers=cookie())).status == 503
