"""Tokens for SASL OAUTHBEARER: from an OAuth 2.0 token endpoint, or signed with AWS credentials for Amazon MSK."""

import asyncio
import threading
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from aiokafka.abc import AbstractTokenProvider
from aiokafka.errors import KafkaConnectionError

from fiscalstream.errors import FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.logs import log
from fiscalstream.settings import PREFIX, Settings

_OAUTH = PREFIX + "KAFKA_OAUTH_"
_REQUEST_SECONDS = 4
_RETRY_SECONDS = 30
_UNSTATED_LIFETIME_SECONDS = 60  # `expires_in` is optional
_MSK_LIFETIME_SECONDS = 60  # the credentials of a role may expire before the token that they signed
# The refusals of RFC 6749, section 5.2, and the settings to check. No other text of the endpoint's is shown.
_REFUSALS = {
    "invalid_client": f"{_OAUTH}CLIENT_ID and {_OAUTH}CLIENT_SECRET",
    "unauthorized_client": f"{_OAUTH}CLIENT_SECRET, and that the client may use the client credentials grant",
    "invalid_scope": f"{_OAUTH}SCOPE",
}


class Token(NamedTuple):
    value: str
    lifetime_seconds: float


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Reuses a token for half its lifetime. Clients on any thread and event loop may share it."""

    def __init__(self, fetch: Callable[[], Token], extensions: str | None = None) -> None:
        self._fetch = fetch
        self._extensions = dict(pair.split("=", 1) for pair in extensions.split(",")) if extensions else {}
        self._lock = threading.Lock()
        self._value = ""
        self._fetched_at = self._renew_at = self._expires_at = 0.0

    async def token(self) -> str:
        """For aiokafka, which retries after a connection error and does not survive any other."""
        try:
            return await asyncio.to_thread(self.current)
        except FiscalstreamError as error:
            raise KafkaConnectionError(str(error)) from error

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def current(self) -> str:
        """Blocks. Raises NeedsOperatorError or TryAgainError only if it has no token that is still valid."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                try:
                    self._value, lifetime = self._fetch()
                    self._fetched_at, self._renew_at, self._expires_at = now, now + lifetime / 2, now + lifetime
                except FiscalstreamError as error:
                    if time.time() >= self._expires_at:
                        raise
                    log.warning("The token for Kafka was not renewed, and is used until it expires", error=error)
                    self._renew_at = min(now + _RETRY_SECONDS, self._expires_at)
            return self._value

    def renew_soon(self) -> None:
        """For a token that Kafka refused. Not at once, or a client that keeps trying would flood the endpoint."""
        self._renew_at = min(self._renew_at, self._fetched_at + _RETRY_SECONDS)


def token_provider(settings: Settings) -> TokenProvider | None:
    """The one that all clients with this login share, or None if the mechanism takes no token."""
    if settings.kafka_aws_region:
        return _msk_provider(settings.kafka_aws_region)
    if settings.kafka_oauth_token_url and settings.kafka_oauth_client_id and settings.kafka_oauth_client_secret:
        client = _OAuthClient(
            settings.kafka_oauth_token_url,
            settings.kafka_oauth_client_id,
            settings.kafka_oauth_client_secret.get_secret_value(),
            settings.kafka_oauth_scope,
            settings.kafka_oauth_audience,
            settings.kafka_oauth_ca_file,
        )
        return _oauth_provider(client, settings.kafka_oauth_extensions)
    return None


class _OAuthClient(NamedTuple):
    token_url: str
    id: str
    secret: str
    scope: str | None
    audience: str | None
    ca_file: Path | None


@cache
def _oauth_provider(client: _OAuthClient, extensions: str | None) -> TokenProvider:
    return TokenProvider(partial(_request_token, client), extensions)


def _request_token(client: _OAuthClient) -> Token:
    # Imported here, so that only those who use OAuth wait for them.
    import requests
    from authlib.integrations.requests_client import OAuth2Session, OAuthError

    def check_status(answer: requests.Response) -> requests.Response:
        if answer.status_code in (408, 429) or answer.status_code >= 500:
            raise TryAgainError(f"the token endpoint answers {answer.status_code}: if that lasts, see its log")
        return answer

    try:
        with OAuth2Session(client.id, client.secret, scope=client.scope) as session:
            session.register_compliance_hook("access_token_response", check_status)
            token = session.fetch_token(
                client.token_url,
                grant_type="client_credentials",
                audience=client.audience,
                verify=str(client.ca_file) if client.ca_file else True,
                timeout=_REQUEST_SECONDS,
                allow_redirects=False,
            )
        return Token(token["access_token"], float(token.get("expires_in") or _UNSTATED_LIFETIME_SECONDS))
    except OAuthError as error:
        to_check = _REFUSALS.get(str(error.error), f"the {_OAUTH}* settings")
        raise NeedsOperatorError(f"the token endpoint refused us: check {to_check}") from None
    except (requests.HTTPError, ValueError, KeyError, TypeError):
        raise NeedsOperatorError(f"the token endpoint's answer holds no token: check {_OAUTH}TOKEN_URL") from None
    except requests.RequestException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error) or "NO_CERTIFICATE_OR_CRL_FOUND" in str(error):
            raise NeedsOperatorError(
                f"the token endpoint has a certificate that we cannot trust: check {_OAUTH}CA_FILE"
            ) from None
        raise TryAgainError(f"the token endpoint does not answer: start it, or check {_OAUTH}TOKEN_URL") from None


@cache
def _msk_provider(region: str) -> TokenProvider:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider  # type: ignore[import-untyped]
    except ImportError:
        raise NeedsOperatorError("AWS_MSK_IAM needs AWS's signer: install fiscalstream[msk]") from None

    def sign() -> Token:
        try:
            value, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
        except Exception as error:  # with no credentials the signer raises AttributeError
            raise TryAgainError(
                f"no AWS credentials could be loaded ({type(error).__name__}): "
                "give this process a role, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            ) from None
        return Token(value, min(expires_ms / 1000 - time.time(), _MSK_LIFETIME_SECONDS))

    return TokenProvider(sign)
