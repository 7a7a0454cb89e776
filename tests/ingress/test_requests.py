"""What gets in, what does not, and what is stored."""

import asyncio
import gzip
import time
import tomllib
from importlib.metadata import version
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from aiokafka.partitioner import DefaultPartitioner

from fiscalstream import limits
from ingress import metrics, server
from tests.support.build import result, webhook
from tests.support.stack import SECRET, WEBHOOK_TOKEN, Stack, eventually

SIGNATURE, EVENT = "X-Tffiscal-Signature", "X-Tffiscal-Event"
_names = count()


@pytest.fixture(scope="module")
async def stack(kafka, tmp_path_factory):
    apps = {"APPS__SHOP__PREVIOUS_SECRET": "old-secret", "APPS__MY_BANK__SECRET": "bank-secret"}
    apps |= {"APPS__MY_BANK__TOKEN": WEBHOOK_TOKEN, "APPS__MY_BANK__PREVIOUS_TOKEN": "old-token"}
    async with Stack(tmp_path_factory.mktemp("ingress"), kafka, **apps) as stack:
        stack.ingress = stack.launch("ingress")
        await stack.ready(stack.ingress)
        await eventually(lambda: stack.metric(stack.ingress, "fiscalstream_ingress_kafka_connected"))
        yield stack


def fresh(size=0):
    one = webhook(result(1, "Autorizada", "dce", f"D{next(_names)}"))
    return one._replace(event_type="dce.authorized", body=one.body.ljust(size))


async def stored(stack, one):
    async def has_no_spool():
        return await stack.metric(stack.ingress, "fiscalstream_ingress_spool_deliveries") == 0

    await eventually(has_no_spool)
    return [record for record in await stack.read(stack.topics.deliveries) if record.value == one.body]


def less(headers, name):
    return {other: value for other, value in headers.items() if other != name}


def bank(one, secret="bank-secret", token=WEBHOOK_TOKEN, age=0):
    return one.headers(secret, token=token, now=time.time() - age)


ATTEMPTS = {
    "signed": ("shop", 200, lambda w: w.headers(SECRET)),
    "the previous secret": ("shop", 200, lambda w: w.headers("old-secret")),
    "the app in capitals and a last slash": ("SHOP/", 200, lambda w: w.headers(SECRET)),
    "the previous token": ("my_bank", 200, lambda w: bank(w, token="old-token")),
    "x-token alone": ("my_bank", 200, lambda w: less(bank(w), "token")),
    "another app's secret": ("shop", 401, lambda w: w.headers("bank-secret")),
    "no signature": ("shop", 401, lambda w: less(w.headers(SECRET), SIGNATURE)),
    "too old": ("shop", 202, lambda w: w.headers(SECRET, now=time.time() - 400)),
    "too new": ("shop", 202, lambda w: w.headers(SECRET, now=time.time() + 400)),
    "no token": ("my_bank", 202, lambda w: bank(w, token=None)),
    "a token with accents": ("my_bank", 202, lambda w: bank(w, token="é")),
    "no token and late": ("my_bank", 202, lambda w: bank(w, token=None, age=400)),
    "neither token nor secret": ("my_bank", 401, lambda w: bank(w, "wrong", token="wrong")),
    "late with a wrong secret": ("shop", 401, lambda w: w.headers("wrong", now=time.time() - 400)),
    "the token but a wrong secret": ("my_bank", 202, lambda w: bank(w, "wrong")),
    "the token but late": ("my_bank", 202, lambda w: bank(w, age=400)),
    "an unknown app": ("nobody", 404, lambda w: w.headers(SECRET)),
}
TESTS = {
    "signed": ("shop", 200, lambda w: w.headers(SECRET)),
    "unsigned": ("shop", 200, lambda w: {}),
    "unsigned with the token": ("my_bank", 200, lambda w: {"token": WEBHOOK_TOKEN}),
    "wrongly signed with the token": ("my_bank", 401, lambda w: bank(w, "wrong")),
    "without the token": ("my_bank", 401, lambda w: bank(w, token=None)),
}


@pytest.mark.parametrize("name", ATTEMPTS)
async def test_only_a_200_puts_a_delivery_in_the_topic(stack, name):
    (app, status, headers), one = ATTEMPTS[name], fresh()
    assert await stack.post(one, app=app, headers=headers(one)) == status
    assert bool(await stored(stack, one)) == (status == 200)


@pytest.mark.parametrize("name", TESTS)
async def test_the_vendors_test_delivery_is_answered_and_never_stored(stack, name):
    (app, status, headers), one = TESTS[name], fresh()
    assert await stack.post(one, app=app, headers=headers(one) | {EVENT: "webhook.verify"}) == status
    assert not await stored(stack, one)


async def test_a_record_is_the_body_under_its_subject_with_the_vendors_headers_and_no_others(stack):
    one = fresh(999)
    sent = bank(one) | {"fiscalstream-hop": "1:claimed:x", "fiscalstream-origin": "import"}
    assert await stack.post(one, app="my_bank", headers=sent) == 200
    (record, *_) = await stored(stack, one)
    headers = {name.removeprefix("fiscalstream-"): value.decode() for name, value in record.headers}
    assert record.key.startswith(b"my_bank/dce/7001/D")
    assert record.partition == DefaultPartitioner()(record.key, range(4), range(4))
    assert headers.pop("received-at").endswith("Z")
    assert headers == {
        "app": "my_bank",
        "event-type": "dce.authorized",
        "event-id": "1",
        "delivery-id": sent["X-Tffiscal-Delivery-Id"],
        "timestamp": sent["X-Tffiscal-Timestamp"],
        "signature": sent[SIGNATURE],
        "origin": "webhook",
    }


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("size", "status"), [(limits.BODY_BYTES, 200), (limits.BODY_BYTES + 1, 413)])
async def test_a_body_may_reach_the_limit_and_not_pass_it(stack, size, status, is_chunked):
    one = fresh(size)
    options = {"headers": one.headers(SECRET), "chunked": is_chunked or None, "expect100": is_chunked}
    async with stack.http.post(f"{stack.ingress.url}/webhooks/shop", data=one.body, **options) as answer:
        assert answer.status == status
    assert bool(await stored(stack, one)) == (status == 200)


async def test_a_compressed_body_is_not_inflated(stack):
    one = fresh()._replace(body=gzip.compress(b" " * 50_000_000))
    assert await stack.post(one, headers=one.headers(SECRET) | {"Content-Encoding": "gzip"}) == 200
    assert await stored(stack, one)


async def exchange(stack, sent):
    """The first line of the answer, which is empty if the ingress hangs up."""
    reader, writer = await asyncio.open_connection("127.0.0.1", stack.ingress.port)
    writer.write(sent)
    try:
        return await asyncio.wait_for(reader.readline(), 60)
    except ConnectionError:
        return b""
    finally:
        writer.close()


START = b"POST /webhooks/shop HTTP/1.1\r\nHost: x\r\n"


@pytest.mark.parametrize(
    ("rest", "answer"),
    [
        (b"Content-Length: 999999999\r\n\r\n", b" 413 "),
        (b"Content-Length: 10\r\n\r\nhalf", b" 408 "),
        (b"token: %b\r\n\r\n" % (b"hunter2" * limits.HEADER_BYTES), b" 400 "),
        (b"".join(b"h%d: 1\r\n" % n for n in range(limits.HEADER_COUNT + 1)) + b"\r\n", b" 400 "),
    ],
    ids=["declared too large", "never finished", "a long header", "many headers"],
)
async def test_a_request_past_a_limit_is_refused_without_waiting_for_the_rest(stack, rest, answer):
    assert answer in await exchange(stack, START + rest)
    assert "hunter2" not in stack.ingress.log


async def test_headers_that_never_end_are_hung_up_on(stack):
    assert await exchange(stack, START + b"".join(b"h%d: %b\r\n" % (n, b"x" * 8000) for n in range(8))) == b""


async def test_idle_connections_cannot_keep_a_delivery_out(stack):
    crowded = stack.launch("ingress", "from ingress import metrics, server; server.CONNECTIONS = 20")
    await stack.ready(crowded)
    idlers = [await asyncio.open_connection("127.0.0.1", crowded.port) for _ in range(40)]
    assert await asyncio.wait_for(idlers[0][0].read(), server.IDLE_SECONDS / 2) == b""
    assert await stack.post(fresh(), crowded) == 200
    assert not idlers[-1][0].at_eof()
    for _, writer in idlers:
        writer.close()


async def test_refusals_are_counted_by_cause_and_logged_at_a_limited_rate_with_where_to_look(stack):
    counter = 'fiscalstream_ingress_deliveries_total{app="shop",outcome="refused_signature"}'
    failures = 'fiscalstream_ingress_consecutive_failures{app="shop"}'
    assert await stack.post(fresh()) == 200
    before, logged = await stack.metric(stack.ingress, counter), stack.ingress.log.count("SECRET")
    for one in [fresh() for _ in range(25)]:
        await stack.post(one, headers=one.headers("wrong"))
    assert [await stack.metric(stack.ingress, name) for name in (counter, failures)] == [before + 25, 25]
    assert await stack.post(fresh(), headers={}) == 401  # a scanner's, which TF Fiscal's breaker does not count
    assert await stack.metric(stack.ingress, failures) == 25
    assert 1 <= stack.ingress.log.count("SECRET") <= logged + 2
    assert await stack.post(fresh()._replace(event_type="made.up")) == 200
    assert await stack.metric(stack.ingress, failures) == 0
    assert "made.up" not in (await stack.get(stack.ingress, "/metrics"))[1]
    assert not [secret for secret in (SECRET, WEBHOOK_TOKEN, "old-secret") if secret in stack.ingress.log]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("POST", "/hooks/shop", 404),
        ("POST", "/webhooks/loja", 404),
        ("POST", "/healthz", 404),
        ("GET", "/webhooks/my_bank", 405),
    ],
)
async def test_a_delivery_to_a_wrong_url_counts_against_its_own_app(stack, method, path, status):
    one, failures = fresh(), 'fiscalstream_ingress_consecutive_failures{app="my_bank"}'
    assert await stack.post(one, app="my_bank", headers=bank(one)) == 200
    for headers in (bank(one, token=None), bank(one, "wrong"), less(bank(one), EVENT)):
        async with stack.http.request(method, stack.ingress.url + path, data=one.body, headers=headers) as answer:
            assert answer.status == status or EVENT not in headers
    assert await stack.post(fresh()) == 200  # another app's success ends nothing
    assert await stack.metric(stack.ingress, failures) == 2
    assert await stack.post(one, app="my_bank", headers=bank(one)) == 200
    assert await stack.metric(stack.ingress, failures) == 0


def test_failures_of_no_known_app_outlast_others_successes_and_end_an_hour_after_the_last(monkeypatch):
    clock, idle = SimpleNamespace(now=0), SimpleNamespace(depth=0, size=0, limit=1, is_writable=True)
    monkeypatch.setattr(metrics, "time", SimpleNamespace(monotonic=lambda: clock.now))
    counts = metrics.Metrics(["shop"], SimpleNamespace(is_connected=False, installation=None), idle, idle)
    for clock.now in (0, 3000, 6000):
        counts.answered("", "unknown_app", True)
        counts.answered("", "unknown_app", False)
        counts.answered("shop", "published", True)
    for clock.now, expected in ((9599, 3), (9600, 0)):
        assert counts.registry.get_sample_value("fiscalstream_ingress_consecutive_failures", {"app": ""}) == expected


def test_the_aiohttp_whose_private_attributes_these_tests_cover_is_the_only_one_allowed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert f"aiohttp=={version('aiohttp')}" in project["dependencies"]
