"""Getting and renewing tokens, with no broker. test_secured.py takes them to a real one."""

import asyncio
import sys
from base64 import urlsafe_b64decode
from types import SimpleNamespace

import pytest
from aiokafka.errors import KafkaConnectionError
from yarl import URL

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka import tokens
from fiscalstream.kafka.connection import client_options
from fiscalstream.settings import load_settings
from tests.kafka.identity import AUDIENCE, CLIENT_SECRET, IdentityProvider, use_dummy_aws_keys
from tests.kafka.tools import settings_of
from tests.support.processes import free_port

MSK = {"KAFKA_SECURITY_PROTOCOL": "SASL_SSL", "KAFKA_SASL_MECHANISM": "AWS_MSK_IAM", "KAFKA_AWS_REGION": "sa-east-1"}
OAUTH = {
    "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
    "KAFKA_SASL_MECHANISM": "oauthbearer",
    "KAFKA_OAUTH_TOKEN_URL": "https://login.test/token",
    "KAFKA_OAUTH_CLIENT_ID": "worker",
    "KAFKA_OAUTH_CLIENT_SECRET": "hunter2",
}


@pytest.fixture
def identity(tmp_path):
    with IdentityProvider(tmp_path).running() as running:
        yield running


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000, time=lambda: clock.now)
    monkeypatch.setattr(tokens, "time", clock)
    return clock


@pytest.fixture(autouse=True)
def _dummy_aws_keys(monkeypatch, tmp_path):
    use_dummy_aws_keys(monkeypatch, tmp_path)
    tokens._msk_provider.cache_clear()
    yield
    tokens._msk_provider.cache_clear()


def provider(variables):
    return client_options(settings_of(variables))["sasl_oauth_token_provider"]


async def test_all_clients_share_one_token_for_half_its_lifetime(identity, clock):
    variables = identity.client("worker") | {"KAFKA_OAUTH_SCOPE": "read write", "KAFKA_OAUTH_EXTENSIONS": "a=1, b=x=y"}
    assert set(await asyncio.gather(*(provider(variables).token() for _ in range(5)))) == {identity.tokens[0]}
    assert identity.requests == [{"grant_type": "client_credentials", "scope": "read write", "audience": AUDIENCE}]
    assert provider(variables).extensions() == {"a": "1", "b": "x=y"}
    clock.now += 1799
    assert await provider(variables).token() == identity.tokens[0]
    clock.now += 1
    assert await provider(variables).token() == identity.tokens[1]


async def test_while_the_endpoint_is_down_a_token_serves_until_it_expires(identity, clock):
    shared = provider(identity.client("worker"))
    first, identity.answer = await shared.token(), (503, "")
    clock.now += 3590
    assert [await shared.token(), await shared.token(), len(identity.requests)] == [first, first, 2]
    clock.now += 10
    with pytest.raises(KafkaConnectionError):  # the kind after which aiokafka tries again
        await shared.token()
    identity.answer = None
    assert await shared.token() == identity.tokens[1]


def test_a_refused_token_is_replaced_soon_but_not_at_each_attempt(identity, clock):
    shared = provider(identity.client("worker") | {"KAFKA_OAUTH_AUDIENCE": None})
    first = shared.current()
    shared.renew_soon()
    assert shared.current() == first
    clock.now += 30
    assert shared.current() == identity.tokens[1]
    assert identity.requests == [{"grant_type": "client_credentials"}] * 2


@pytest.mark.parametrize(
    ("changes", "answer", "kind", "words"),
    [
        ({"KAFKA_OAUTH_CLIENT_SECRET": "hunter2"}, None, NeedsOperatorError, "refused us.*CLIENT_SECRET"),
        ({"KAFKA_OAUTH_CA_FILE": None}, None, NeedsOperatorError, "cannot trust.*OAUTH_CA_FILE"),
        ({"KAFKA_OAUTH_CA_FILE": __file__}, None, NeedsOperatorError, "cannot trust.*OAUTH_CA_FILE"),
        ({"KAFKA_OAUTH_TOKEN_URL": f"http://127.0.0.1:{free_port()}"}, None, TryAgainError, "does not answer"),
        ({}, (400, '{"error": "invalid_scope"}'), NeedsOperatorError, "refused us.*OAUTH_SCOPE"),
        ({}, (400, '{"error": "hunter2"}'), NeedsOperatorError, "refused us"),
        ({}, (404, "<p>hunter2</p>"), NeedsOperatorError, "holds no token.*TOKEN_URL"),
        ({}, (200, "{}"), NeedsOperatorError, "holds no token"),
        ({}, (429, '{"error": "slow_down"}'), TryAgainError, "answers 429"),
        ({}, (502, "hunter2"), TryAgainError, "answers 502"),
    ],
)
def test_a_failure_names_the_setting_and_quotes_nothing(identity, changes, answer, kind, words):
    identity.answer = answer
    with pytest.raises(kind, match=words) as raised:
        provider(identity.client("worker") | changes).current()
    assert "hunter2" not in str(raised.value)
    assert CLIENT_SECRET not in str(raised.value)


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        (OAUTH | {"KAFKA_OAUTH_CLIENT_ID": None}, "so set FISCALSTREAM_KAFKA_OAUTH_CLIENT_ID"),
        (OAUTH | {"KAFKA_SASL_PASSWORD": "hunter2"}, "SASL_PASSWORD is set.*does not use it"),
        (OAUTH | {"KAFKA_SECURITY_PROTOCOL": "SSL", "KAFKA_SASL_MECHANISM": None}, "make it SASL_SSL"),
        (OAUTH | {"KAFKA_OAUTH_TOKEN_URL": "http://login.test/token"}, "in the clear"),
        (OAUTH | {"KAFKA_OAUTH_TOKEN_URL": "http://localhost.test/token"}, "in the clear"),
        (OAUTH | {"KAFKA_OAUTH_EXTENSIONS": "hunter2"}, "name=value"),
        (MSK | {"KAFKA_AWS_REGION": None}, "so set FISCALSTREAM_KAFKA_AWS_REGION"),
        (MSK | {"KAFKA_OAUTH_SCOPE": "read"}, "OAUTH_SCOPE is set.*does not use it"),
        (MSK | {"KAFKA_SECURITY_PROTOCOL": "SASL_PLAINTEXT"}, "make it SASL_SSL"),
    ],
)
def test_a_login_that_is_incomplete_or_unsafe_is_refused(variables, words):
    with pytest.raises(NeedsOperatorError, match=words) as raised:
        load_settings(**{name.lower(): value for name, value in variables.items()})
    assert "hunter2" not in str(raised.value)


async def test_an_msk_token_is_a_request_to_connect_signed_for_the_region():
    pytest.importorskip("aws_msk_iam_sasl_signer", reason="needs the msk extra")
    assert client_options(settings_of(MSK))["sasl_mechanism"] == "OAUTHBEARER"
    query = URL(urlsafe_b64decode(await provider(MSK).token() + "==").decode()).query
    key, _, *scope = query["X-Amz-Credential"].split("/")
    assert (query["Action"], key) == ("kafka-cluster:Connect", "DUMMYKEYID")
    assert scope == ["sa-east-1", "kafka-cluster", "aws4_request"]


def test_msk_says_what_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    with pytest.raises(NeedsOperatorError, match=r"install fiscalstream\[msk\]"):
        provider(MSK)
    # A stand-in, since the real signer would look for credentials on the network.
    signer = SimpleNamespace(generate_auth_token=lambda _: None.access_key)
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", SimpleNamespace(MSKAuthTokenProvider=signer))
    with pytest.raises(TryAgainError, match="no AWS credentials"):
        provider(MSK).current()
