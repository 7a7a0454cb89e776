"""Reaching Kafka: the options of every client, and why a connection fails."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, errors
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from fiscalstream.errors import FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.settings import PREFIX, Settings

KAFKA_TROUBLE = (errors.KafkaError, OSError, TimeoutError)
_PROBE_SECONDS = 5


def client_options(settings: Settings) -> dict[str, Any]:
    """Keyword arguments for any aiokafka producer, consumer or admin client."""
    return {"bootstrap_servers": settings.kafka_bootstrap.split(","), **_security(settings)}


@asynccontextmanager
async def reading(settings: Settings, **options: Any) -> AsyncIterator[Any]:
    """A started AIOKafkaConsumer that commits nothing by itself."""
    consumer = AIOKafkaConsumer(enable_auto_commit=False, **client_options(settings), **options)
    try:
        await consumer.start()
        yield consumer
    finally:
        await asyncio.sleep(0)  # `stop` raises CancelledError if the consumer's tasks have never run
        await consumer.stop()


def _security(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "client_id": "fiscalstream",
        "security_protocol": settings.kafka_security_protocol,
    }
    if settings.kafka_security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if settings.kafka_sasl_password:
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = settings.kafka_sasl_username
        options["sasl_plain_password"] = settings.kafka_sasl_password.get_secret_value()
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError:
        raise NeedsOperatorError(f"{PREFIX}KAFKA_CA_FILE holds no readable certificate: give it as PEM") from None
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
    not up yet (TryAgainError) from one that refuses our password or certificate (NeedsOperatorError).
    """
    failures = []
    for host, port, _ in collect_hosts(settings.kafka_bootstrap):
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                connection = await create_conn(host, port, **_security(settings))
                try:
                    await connection.send(MetadataRequest([]))
                finally:
                    connection.close()
        except (*KAFKA_TROUBLE, ValueError) as error:  # ValueError: the broker failed SCRAM's proof
            failures.append(_explained(error, f"Kafka at {host}:{port}"))
        else:
            return
    raise max(failures, key=lambda failure: isinstance(failure, NeedsOperatorError))


def _explained(error: Exception, broker: str) -> FiscalstreamError:
    cause = error.__cause__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return NeedsOperatorError(
            f"{broker} has a certificate that we cannot trust ({cause.verify_message}): "
            f"check {PREFIX}KAFKA_CA_FILE and the host's name"
        )
    if isinstance(cause, ssl.SSLError) and "ALERT" in (cause.reason or ""):
        return NeedsOperatorError(
            f"{broker} refused our certificate, or the lack of one ({cause.reason}): "
            f"check {PREFIX}KAFKA_CERT_FILE and {PREFIX}KAFKA_KEY_FILE"
        )
    if isinstance(error, errors.SaslAuthenticationFailed | ValueError):
        return NeedsOperatorError(
            f"{broker} refused the user name or password: "
            f"check {PREFIX}KAFKA_SASL_USERNAME and {PREFIX}KAFKA_SASL_PASSWORD"
        )
    if isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
        return NeedsOperatorError(
            f"{broker} does not offer this kind of SASL: "
            f"check {PREFIX}KAFKA_SASL_MECHANISM and {PREFIX}KAFKA_SECURITY_PROTOCOL"
        )
    if isinstance(error, errors.KafkaConnectionError | ConnectionResetError | ssl.SSLError):
        return TryAgainError(
            f"{broker} takes the connection and hangs up: if that lasts, check that "
            f"{PREFIX}KAFKA_SECURITY_PROTOCOL and the client certificate are what its port expects"
        )
    return TryAgainError(f"{broker} does not answer: start it, or check {PREFIX}KAFKA_BOOTSTRAP")
