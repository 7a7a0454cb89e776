"""Workarounds for two gaps in aiokafka's SASL: it never re-authenticates, and it misses the refusal of a token.

A broker with `connections.max.reauth.ms` ends a session when that time is up or its token expires, and closes the
connection unless the client has logged in again (KIP-368). For a consumer, each closed connection risks a rebalance.
"""

import asyncio
import math
import time
from typing import Any

from aiokafka import errors
from aiokafka.client import ConnectionGroup
from aiokafka.conn import AIOKafkaConnection, CloseReason, OAuthAuthenticator
from aiokafka.protocol.admin import SaslAuthenticateRequest

_TROUBLE = (errors.KafkaError, OSError, TimeoutError)
_LEAST_SECONDS_BETWEEN_LOGINS = 1.1  # a broker refuses a second re-authentication within one second
_CLIENT_OPTIONS = (
    *("client_id", "request_timeout_ms", "ssl_context", "security_protocol"),
    *("sasl_mechanism", "sasl_plain_username", "sasl_plain_password", "sasl_oauth_token_provider"),
)


class _OAuthAuthenticator(OAuthAuthenticator):  # type: ignore[misc]
    """Kafka refuses a token with a challenge, which the client must acknowledge to get the error (RFC 7628).

    aiokafka takes that challenge for a success, and its next request fails as if the port did not use SASL.
    """

    async def step(self, payload: bytes | None) -> Any:
        return (b"\x01", True) if payload else await super().step(payload)


class SaslConnection(AIOKafkaConnection):  # type: ignore[misc]
    """A connection that knows when its session ends."""

    _renew_at = math.inf
    _renewal: asyncio.Task[None] | None = None

    def authenticator_oauth(self) -> _OAuthAuthenticator:
        return _OAuthAuthenticator(sasl_oauth_token_provider=self._sasl_oauth_token_provider)

    def send(self, request: Any, *args: Any, **kwargs: Any) -> Any:
        answer = super().send(request, *args, **kwargs)
        return self._note_lifetime(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    async def _note_lifetime(self, answer: Any) -> Any:
        response = await answer
        seconds = getattr(response, "session_lifetime_ms", 0) / 1000 or math.inf  # 0 is no limit
        self._renew_at = time.monotonic() + max(seconds / 2, _LEAST_SECONDS_BETWEEN_LOGINS)
        return response

    async def renew_session(self) -> None:
        """Logs in again once half the session is over, or else closes. Await it before each request.

        No other request may come between those of a login, so every caller waits for the same one.
        """
        if self._renewal is None and time.monotonic() >= self._renew_at:
            self._renewal = asyncio.create_task(self._log_in_again())
        if self._renewal:
            await asyncio.shield(self._renewal)

    async def _log_in_again(self) -> None:
        try:
            await self._do_sasl_handshake()
        except (*_TROUBLE, ValueError):  # ValueError: the broker failed SCRAM's proof
            self.close(reason=CloseReason.AUTH_FAILURE)
        finally:
            self._renewal = None


def keep_logged_in(client: Any) -> None:
    """Has an AIOKafkaClient use SaslConnections. aiokafka has no hook for that, and other clients are left alone."""
    get_connection = client._get_conn

    def is_connected(key: tuple[Any, Any]) -> bool:
        return key in client._conns and client._conns[key].connected()

    async def connect(key: tuple[Any, Any], broker: Any) -> None:
        async with client._get_conn_lock:
            if not is_connected(key):
                connection = SaslConnection(
                    broker.host,
                    broker.port,
                    on_close=client._on_connection_closed,
                    max_idle_ms=client._connections_max_idle_ms,
                    **{name: getattr(client, f"_{name}") for name in _CLIENT_OPTIONS},
                )
                await connection.connect()
                client._conns[key] = connection

    async def get_renewed_connection(node_id: Any, *, group: Any = ConnectionGroup.DEFAULT, **options: Any) -> Any:
        key = node_id, group
        if is_connected(key) and isinstance(client._conns[key], SaslConnection):
            await client._conns[key].renew_session()
        if not is_connected(key) and (broker := client.cluster.broker_metadata(node_id)):
            try:
                await connect(key, broker)
            except _TROUBLE:  # as aiokafka does
                client.force_metadata_update()
                return None
        return await get_connection(node_id, group=group, **options)

    client._get_conn = get_renewed_connection
