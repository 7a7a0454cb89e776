"""Reaching Kafka: the options of every client, and why a connection fails."""

import asyncio
import re
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.conn import collect_hosts
from aiokafka.protocol.admin import SaslHandShakeRequest
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest

from fiscalstream.errors import FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.kafka.sasl import SaslConnection, keep_logged_in
from fiscalstream.kafka.tokens import token_provider
from fiscalstream.settings import PREFIX, Settings

KAFKA_TROUBLE = (errors.KafkaError, OSError, TimeoutError)
_CLIENT_ID = "fiscalstream"
_PROBE_SECONDS = 5
_TLS_ALERT = b"\x15\x03"  # the first bytes of a TLS alert record
_CERTIFICATE_ALERT = re.compile(r"ALERT_(.*CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE|ACCESS_DENIED)")
_HANG_UPS = (errors.KafkaConnectionError, ConnectionResetError, BrokenPipeError, ssl.SSLError)
_PROTOCOL = PREFIX + "KAFKA_SECURITY_PROTOCOL"
_HANGS_UP = f"takes the connection and hangs up: if that lasts, check the port and {_PROTOCOL}"
_SILENT = f"does not answer: start it, or check {PREFIX}KAFKA_BOOTSTRAP"
_TOKEN_REFUSALS: dict[str | None, str] = {
    "OAUTHBEARER": f"refused the token: check {PREFIX}KAFKA_OAUTH_* against the issuer and audience that it expects",
    "AWS_MSK_IAM": f"refused the token: check {PREFIX}KAFKA_AWS_REGION, and that the role has kafka-cluster:Connect",
}


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """An AIOKafkaConsumer that never has the broker create a topic, with the other workarounds below."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _apply_workarounds(self._client)

    async def stop(self) -> None:
        """aiokafka's raises the CancelledError of a fetch that was about to retry, which ends the caller's task."""
        if fetcher := self._fetcher:
            while tasks := [task for task in (fetcher._fetch_task, *fetcher._pending_tasks) if task.cancel()]:
                await asyncio.wait(tasks, timeout=0.1)  # a task may swallow one cancellation
            fetcher._pending_tasks.clear()
        await super().stop()


class Connections(AIOKafkaClient):  # type: ignore[misc]
    """An AIOKafkaClient that never has the broker create a topic, with the other workarounds below."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _apply_workarounds(self)


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    """An AIOKafkaAdminClient with the workarounds below."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _apply_workarounds(self._client)


def _apply_workarounds(client: Any) -> None:
    """Only this client's connections are changed, so a user's own aiokafka stays as it is."""
    if client._security_protocol.startswith("SASL"):
        keep_logged_in(client)
    get_connection = client._get_conn

    async def get_changed_connection(*args: Any, **kwargs: Any) -> Any:
        if connection := await get_connection(*args, **kwargs):
            connection.send = partial(_send, connection)
            if client._security_protocol.endswith("SSL"):
                connection.close = partial(_close_at_once, connection)
        return connection

    client._get_conn = get_changed_connection


def _send(connection: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
    if type(request) is MetadataRequest:
        # aiokafka has the broker create any topic that it asks about, and has no option against it.
        # A deleted topic would come back empty, with a week's retention.
        request._allow_auto_topic_creation = False
    answer = type(connection).send(connection, request, *args, **kwargs)
    return _unless_group_failed(answer) if type(request) is OffsetFetchRequest else answer


async def _unless_group_failed(answer: Awaitable[Any]) -> Any:
    """While a group's coordinator moves, the answer has an error and no offsets. aiokafka sees only no offsets."""
    offsets = await answer
    if code := getattr(offsets, "error_code", 0):
        raise errors.for_code(code)()
    return offsets


def _close_at_once(connection: Any, *args: Any, **kwargs: Any) -> Any:
    """Closing waits 30 s for the broker to end TLS too, which it does not if our last request came with the close."""
    writer = connection._writer
    closed = type(connection).close(connection, *args, **kwargs)
    if writer:
        writer.transport.abort()
    return closed


def client_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments for a Consumer, an Admin or Connections."""
    return {"bootstrap_servers": settings.kafka_bootstrap.split(","), **_security(settings)}


@asynccontextmanager
async def reading(settings: Settings, **options: Any) -> AsyncIterator[Any]:
    """A started Consumer that commits nothing by itself."""
    consumer = Consumer(enable_auto_commit=False, **client_options(settings), **options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await asyncio.sleep(0)  # `stop` raises CancelledError if the consumer's tasks have never run
        await consumer.stop()


def _security(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "client_id": _CLIENT_ID,
        "security_protocol": settings.kafka_security_protocol,
    }
    if settings.kafka_security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if settings.kafka_sasl_password:
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = settings.kafka_sasl_username
        options["sasl_plain_password"] = settings.kafka_sasl_password.get_secret_value()
    if tokens := token_provider(settings):
        options["sasl_mechanism"] = "OAUTHBEARER"  # MSK takes its IAM tokens this way too
        options["sasl_oauth_token_provider"] = tokens
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError:
        raise NeedsOperatorError(f"{PREFIX}KAFKA_CA_FILE holds no readable certificate: give it as PEM") from None
    # Python 3.13 turns this on. It refuses a CA with no key-usage extension, as Strimzi and `openssl req -x509`
    # make them. The chain, the dates and the host name are verified without it.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    try:
        if settings.kafka_cert_file:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password="")
    except OSError:
        raise NeedsOperatorError(
            f"{PREFIX}KAFKA_CERT_FILE and {PREFIX}KAFKA_KEY_FILE are not a certificate and its key: "
            "give both as unencrypted PEM"
        ) from None
    return context


async def probe(settings: Settings) -> None:
    """Returns once one broker has let us in.

    aiokafka's clients report every failure as "unable to bootstrap". This tells a broker that is
    not up yet (TryAgainError) from one that refuses our password, certificate or protocol
    (NeedsOperatorError). The second takes an explicit refusal: a closed connection alone is not one.
    """
    failures: list[FiscalstreamError] = []
    security = _security(settings)
    if tokens := token_provider(settings):
        await asyncio.to_thread(tokens.current)  # so that the token endpoint's failure is not taken for Kafka's
    for host, port, _ in collect_hosts(settings.kafka_bootstrap):
        try:
            await _ask(host, port, MetadataRequest([]), security)
            return
        except (*KAFKA_TROUBLE, ValueError) as error:  # ValueError: the broker failed SCRAM's proof
            broker, has_hung_up = f"Kafka at {host}:{port}", isinstance(error, _HANG_UPS)
            if tokens and isinstance(error, errors.SaslAuthenticationFailed):
                tokens.renew_soon()
                failures.append(NeedsOperatorError(f"{broker} {_TOKEN_REFUSALS[settings.kafka_sasl_mechanism]}"))
                continue
            refusal = _refusal(error) or (has_hung_up and await _why_it_hangs_up(host, port, security))
            if refusal:
                failures.append(NeedsOperatorError(f"{broker} {refusal}"))
            else:
                failures.append(TryAgainError(f"{broker} {_HANGS_UP if has_hung_up else _SILENT}"))
    raise max(failures, key=lambda failure: isinstance(failure, NeedsOperatorError))


async def _ask(host: str, port: int, request: Any, security: dict[str, Any]) -> Any:
    async with asyncio.timeout(_PROBE_SECONDS):
        connection = SaslConnection(host, port, **security)
        await connection.connect()
        try:
            return await connection.send(request)
        finally:
            connection.close()


def _refusal(error: Exception) -> str | None:
    """Why the connection was refused and how to fix it, if the error tells."""
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        why = cause.verify_message.rstrip(".")
        if "mismatch" in why:
            return f"has a certificate for another name ({why}): use its own name in {PREFIX}KAFKA_BOOTSTRAP"
        return f"has a certificate that we cannot trust ({why}): check {PREFIX}KAFKA_CA_FILE"
    if isinstance(cause, ssl.SSLError) and _CERTIFICATE_ALERT.search(cause.reason or ""):
        return (
            f"refused our certificate, or the lack of one ({cause.reason}): "
            f"check {PREFIX}KAFKA_CERT_FILE and {PREFIX}KAFKA_KEY_FILE"
        )
    if isinstance(cause, asyncio.IncompleteReadError) and (cause.expected or 0).to_bytes(4)[:2] == _TLS_ALERT:
        return f"expects TLS: set {_PROTOCOL} to SSL or SASL_SSL"  # aiokafka took the alert for a length
    if isinstance(error, errors.SaslAuthenticationFailed | ValueError):
        return f"refused the user name or password: check {PREFIX}KAFKA_SASL_USERNAME and {PREFIX}KAFKA_SASL_PASSWORD"
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return f"does not offer this SASL mechanism: check {PREFIX}KAFKA_SASL_MECHANISM"
    if isinstance(error, errors.IllegalSaslStateError):
        return f"does not use SASL on this port: check the port and {_PROTOCOL}"
    return None


async def _why_it_hangs_up(host: str, port: int, security: dict[str, Any]) -> str | None:
    """Asks again in other ways, none of which sends a password. A proxy with no broker behind it answers none."""
    protocol, context = security["security_protocol"], security.get("ssl_context")
    offer = SaslHandShakeRequest("NONE")  # any Kafka answers it before a login, with the mechanisms that it has
    if context:
        with suppress(*KAFKA_TROUBLE):
            await _ask(host, port, offer, {"client_id": _CLIENT_ID})
            return f"does not use TLS on this port: check the port and {_PROTOCOL}"
    if not protocol.startswith("SASL"):
        with suppress(*KAFKA_TROUBLE):
            if mechanisms := (await _ask(host, port, offer, security)).enabled_mechanisms:
                offered = ", ".join(re.findall(r"[A-Z0-9_-]+", " ".join(sorted(mechanisms))))
                return f"expects a SASL login ({offered}): set {_PROTOCOL} to SASL_{protocol}"
    if context:
        try:
            await asyncio.to_thread(_listen_for_alert, host, port, context)
        except OSError as error:
            return _refusal(error)
    return None


def _listen_for_alert(host: str, port: int, context: ssl.SSLContext) -> None:
    """In TLS 1.3 the broker checks our certificate after the handshake. If we write, a reset may hide its alert."""
    with (
        socket.create_connection((host, port), _PROBE_SECONDS) as bare,
        context.wrap_socket(bare, server_hostname=host) as secured,
    ):
        secured.settimeout(_PROBE_SECONDS / 2)  # a broker that has accepted us sends nothing
        secured.recv(1)
