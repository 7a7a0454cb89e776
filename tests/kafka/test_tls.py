"""Which certificates the Kafka clients' TLS context accepts. `.ci/run` runs these on Python 3.13 too."""

import asyncio
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from fiscalstream.kafka.connection import client_options
from fiscalstream.settings import Settings

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs the openssl command")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two CAs as `openssl req -x509` makes them, with no key-usage extension, and a certificate from the first."""
    directory = tmp_path_factory.mktemp("tls")
    key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    (directory / "names").write_text("subjectAltName=DNS:broker.test")
    for command in (
        f"req -x509 {key} -subj /CN=ca -keyout ca.key -out ca.pem",
        f"req -x509 {key} -subj /CN=ca -keyout other.key -out other.pem",
        f"req {key} -subj /CN=broker -keyout broker.key -out broker.csr",
        "x509 -req -in broker.csr -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names -out broker.pem",
    ):
        subprocess.run(["openssl", *command.split()], cwd=directory, check=True, capture_output=True)
    return directory


def context_trusting(ca_file):
    return client_options(Settings(kafka_security_protocol="SSL", kafka_ca_file=ca_file))["ssl_context"]


async def handshake(files, context, name="broker.test"):
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(files / "broker.pem", files / "broker.key")
    with closing(await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0, ssl=serving)) as server:
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=context, server_hostname=name)
        subject = writer.get_extra_info("peercert")["subjectAltName"]
        writer.close()
        return subject


async def test_a_private_ca_with_no_key_usage_is_accepted(files):
    context = context_trusting(files / "ca.pem")
    assert await handshake(files, context) == (("DNS", "broker.test"),)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # Python 3.13's default
    with pytest.raises(ssl.SSLCertVerificationError, match=r"key usage|Key Identifier"):
        await handshake(files, context)


async def test_the_chain_is_still_verified(files):
    with pytest.raises(ssl.SSLCertVerificationError, match=r"issuer|signature"):
        await handshake(files, context_trusting(files / "other.pem"))


async def test_the_name_is_still_verified(files):
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        await handshake(files, context_trusting(files / "ca.pem"), "another.test")
