"""Making, using and revoking tokens, on two workers that share a list in place of the installation topic."""

import asyncio
import hashlib
from datetime import UTC, datetime, timedelta

import aiohttp
import orjson
import pytest
from aiohttp import web
from typer.testing import CliRunner

from fiscalstream import limits
from fiscalstream.errors import BadRequestError, NeedsOperatorError
from fiscalstream.filters import Filters
from fiscalstream_cli.main import app
from streams.web.access import gate, ledger, tokens
from streams.web.api import routes
from tests.support.access import bearer, call, is_signed_in, new_token, session_of, token_named
from tests.support.in_process import InProcessStack
from tests.support.stack import API_TOKEN, eventually

CNPJ, OTHER = "11222333000181", "99888777000100"
HELD = set()


async def hold(request, _):
    """Never ends by itself, and knows nothing of tokens."""
    HELD.add(task := asyncio.current_task())
    try:
        if content_type := request.headers.get("Stream"):
            response = web.StreamResponse(headers={"Content-Type": content_type})
            await response.prepare(request)
            await response.write(b"begun\n")
        await asyncio.Future()
    finally:
        HELD.remove(task)


@pytest.fixture
async def stack(tmp_path, monkeypatch):
    monkeypatch.setattr(
        routes, "routes", [*routes.routes, routes.Route("GET", "/v1/hold", hold, Filters).for_aiohttp()]
    )
    monkeypatch.setattr(tokens, "_READ_EVERY_SECONDS", 0.02)
    monkeypatch.setattr(gate, "_CHECK_EVERY_SECONDS", 0.02)
    async with InProcessStack(tmp_path) as fresh:
        yield fresh


async def status_of(stack, secret, worker=None):
    return (await stack.get(worker or stack.workers[1], "/v1/dead-letters", bearer(secret)))[0]


async def holding(stack, secret, content_type=None):
    """A request that has reached its handler on the second worker. The task gives its status and body."""

    async def ask():
        headers = bearer(secret) | ({"Stream": content_type} if content_type else {})
        async with stack.http.get(stack.workers[1].url + "/v1/hold", headers=headers) as answer:
            return answer.status, await answer.read()

    before, task = len(HELD), asyncio.create_task(ask())
    await eventually(lambda: len(HELD) > before, every=0.005)
    return task


async def test_a_token_is_given_once_works_at_once_elsewhere_and_only_its_hash_is_kept(stack, capfd):
    wanted = {"name": "ana", "role": "operator", "issuer_tax_ids": ["11.222.333/0001-81", CNPJ], "app": "shop"}
    status, made = await call(stack, "POST", "/v1/tokens", wanted | {"expires_at": "2999-03-31"})
    secret = made.pop("token")
    assert (status, await status_of(stack, secret)) == (201, 200)
    assert made.items() >= (wanted | {"issuer_tax_ids": [CNPJ], "expires_at": "2999-04-01T03:00:00Z"}).items()
    assert await call(stack, "GET", "/v1/tokens", worker=stack.workers[1]) == (200, {"items": [made], "next": None})
    kept = str(stack.table.installation_records)
    assert hashlib.sha256(secret.encode()).hexdigest() in kept
    assert secret[4:] not in kept + "".join(capfd.readouterr())
    assert await status_of(stack, secret[:-1] + chr(ord(secret[-1]) ^ 1)) == 401


async def test_what_is_not_a_token_request_is_named_and_makes_nothing(stack):
    good = {"name": "ana", "role": "reader"}
    for body, named in [
        ([], "the body"),
        ({"name": "ana"}, "role"),
        (good | {"role": "root"}, "role"),
        *((good | {"name": name}, "name") for name in ("", "..", "a/b", "ana\n", "a@b.example", "a" * 65, 7)),
        (good | {"issuer_tax_id": CNPJ}, "issuer_tax_id is not a field"),
        (good | {"issuer_tax_ids": CNPJ}, "issuer_tax_ids"),
        (good | {"issuer_tax_ids": ["11222333000182"]}, "issuer_tax_ids is not valid: its check digits"),
        (good | {"issuer_tax_ids": [CNPJ] * (limits.ISSUERS_PER_TOKEN + 1)}, "issuer_tax_ids"),
        (good | {"app": ""}, "app"),
        *((good | {"expires_at": when}, "expires_at") for when in ("2020-01-01", "soon", "9999-12-31", 5)),
    ]:
        status, answer = await call(stack, "POST", "/v1/tokens", body)
        assert (status, answer["detail"][: len(named)]) == (400, named)
    assert (await call(stack, "GET", "/v1/tokens"))[1]["items"] == []


async def test_of_two_workers_that_make_one_name_at_once_one_does_and_revoking_frees_it(stack):
    body = {"name": "ana", "role": "reader"}
    answers = await asyncio.gather(*(call(stack, "POST", "/v1/tokens", body, worker=one) for one in stack.workers))
    assert sorted(status for status, _ in answers) == [201, 409]
    assert (await call(stack, "POST", "/v1/tokens", body | {"name": "api_token"}))[0] == 409
    assert [(await call(stack, "DELETE", "/v1/tokens/ana"))[0] for _ in range(2)] == [204, 404]
    (old,) = (made["token"] for status, made in answers if status == 201)
    new = await new_token(stack, "ana")
    assert [await status_of(stack, secret) for secret in (new, old)] == [200, 401]


def test_a_record_that_a_retry_writes_again_brings_no_token_back_and_a_strangers_does_no_harm():
    first, loser, second = (ledger.made(sha256, token_named("ana")) for sha256 in "abc")
    strangers = [{}, {"revoked": []}, {"revoked": "z"}, {"signed_out": 1}, {"format": 1, "sha256": "d", "token": 1}]
    later = ledger.made("e", token_named("bia")) | {"format": 2}
    book = ledger.Ledger()
    for record in (first, loser, ledger.revoked("a"), first, loser, second, ledger.revoked("a"), *strangers, later):
        book.apply(record)
    assert [sha256 for sha256 in "abcde" if book.caller(sha256)] == ["c"]


async def test_only_an_admin_manages_tokens_and_no_made_token_opens_the_internal_routes(stack):
    asked = [("GET", "/v1/tokens"), ("POST", "/v1/tokens"), ("DELETE", "/v1/tokens/x"), ("POST", "/internal/views/lag")]
    for role, statuses in (("operator", [403, 403, 403, 401]), ("admin", [200, 400, 404, 401])):
        headers = bearer(await new_token(stack, role, role))
        assert [(await call(stack, *one, headers=headers))[0] for one in asked] == statuses


async def test_an_admin_with_a_scope_manages_only_tokens_within_it(stack):
    within = {"issuer_tax_ids": [CNPJ], "app": "shop"}
    headers = bearer(await new_token(stack, "manager", "admin", **within))
    await new_token(stack, "wider", issuer_tax_ids=[CNPJ, OTHER], app="shop")
    wider = [{"issuer_tax_ids": []}, {"issuer_tax_ids": [CNPJ, OTHER]}, {"app": None}, {"app": "lab"}]
    body = {"name": "till", "role": "reader"} | within
    statuses = [(await call(stack, "POST", "/v1/tokens", body | more, headers))[0] for more in (*wider, {})]
    assert statuses == [403, 403, 403, 403, 201]
    _, page = await call(stack, "GET", "/v1/tokens", headers=headers)
    assert [(one["name"], one["created_by"]) for one in page["items"]] == [
        ("manager", "API_TOKEN"),
        ("till", "manager"),
    ]
    assert [(await call(stack, "DELETE", f"/v1/tokens/{n}", headers=headers))[0] for n in ("wider", "till")] == [
        404,
        204,
    ]


async def test_past_the_limit_no_token_is_made(stack, monkeypatch):
    monkeypatch.setattr(limits, "TOKENS", 1)
    await new_token(stack, "first")
    assert (await call(stack, "POST", "/v1/tokens", {"name": "second", "role": "reader"}))[0] == 400


@pytest.mark.parametrize("how", ["revoked", "expired"])
async def test_the_end_of_a_token_ends_its_requests_and_sessions_on_another_worker_and_nobody_elses(
    stack, how, monkeypatch
):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    secret = await new_token(stack, "ana", expires_at=tomorrow.isoformat())
    session, others = await session_of(stack, secret), await holding(stack, await new_token(stack, "bia"))
    wait, events, download = [await holding(stack, secret, kind) for kind in (None, "text/event-stream", "text/csv")]
    assert await is_signed_in(stack, session, stack.workers[1])
    if how == "revoked":
        await call(stack, "DELETE", "/v1/tokens/ana")
    else:
        monkeypatch.setattr(ledger, "time", type("Clock", (), {"time": tomorrow.timestamp}))
    assert ((await wait)[0], await events) == (401, (200, b"begun\n"))
    with pytest.raises(aiohttp.ClientPayloadError):
        await download
    assert (await status_of(stack, secret), await is_signed_in(stack, session, stack.workers[1])) == (401, False)
    assert (others.done(), len(HELD)) == (False, 1)
    others.cancel()
    await eventually(lambda: not HELD, every=0.005)


async def test_a_worker_that_cannot_read_the_tokens_answers_503_to_all_but_api_token(stack, monkeypatch):
    secret, cut_off = await new_token(stack, "ana"), stack.workers[1]
    session, wait = await session_of(stack, API_TOKEN), await holding(stack, secret)
    cut_off.context.log.is_away = True
    assert await status_of(stack, await new_token(stack, "new")) == 503
    with monkeypatch.context() as later:
        later.setattr(tokens, "TRUSTED_SECONDS", 0.1)
        assert (await wait)[0] == 503
        assert [await status_of(stack, one) for one in (secret, API_TOKEN, "no-token-of-ours")] == [503, 200, 401]
        assert (await stack.get(cut_off, "/console/", session))[0] == 503
    cut_off.context.log.is_away = False
    assert await status_of(stack, secret) == 200


async def test_a_worker_forgets_the_tokens_of_a_topic_that_was_made_anew(stack):
    secret = await new_token(stack, "ana")
    del stack.table.installation_records[1:]
    assert (await call(stack, "GET", "/v1/tokens"))[1]["items"] == []
    assert await status_of(stack, secret, stack.worker) == 401


async def test_the_commands(stack):
    async def run(*arguments, token=API_TOKEN):
        env = {"FISCALSTREAM_API_URL": stack.worker.url, "FISCALSTREAM_API_TOKEN": token}
        ran = await asyncio.to_thread(CliRunner().invoke, app, ["tokens", *arguments], env=env, catch_exceptions=False)
        assert ran.exit_code == 0, ran.output
        return ran.stdout

    limited = ["--issuer-tax-id", CNPJ, "--issuer-tax-id", OTHER, "--app", "shop", "--expires", "2999-03-31"]
    secret = (await run("create", "ana", "--role", "reader", *limited)).split()[-1]  # the workers' log comes first
    assert await status_of(stack, secret) == 200
    row = " ".join((await run("list")).splitlines()[1].split())
    assert row.startswith("ana reader 11.222.333/0001-81, 99.888.777/0001-00 shop 2999-04-01T03:00:00Z")
    assert [orjson.loads(await run("list", "--json"))] == (await call(stack, "GET", "/v1/tokens"))[1]["items"]
    with pytest.raises(BadRequestError, match="the name ana is in use"):
        await run("create", "ana", "--role", "admin")
    with pytest.raises(BadRequestError, match="role admin, and ana has reader"):
        await run("revoke", "ana", token=secret)
    await run("revoke", "ana")
    with pytest.raises(NeedsOperatorError, match="refused the token"):
        await run("list", token=secret)
    with pytest.raises(BadRequestError, match="no token has this name"):
        await run("revoke", "ana")
