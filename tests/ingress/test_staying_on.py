"""Operators' mistakes and a full disk neither end the ingress nor send its deliveries astray."""

import resource
import signal
from contextlib import closing

import psutil
import pytest
import trustme

from fiscalstream import simulator
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.connection import client_options
from ingress import binding, configuration
from ingress.service import open_spool
from tests.kafka.tools import Administrator, cli, installed
from tests.support import brokers
from tests.support.processes import environment, free_port
from tests.support.stack import SECRET, Stack, eventually

WEBHOOKS = list(dict.fromkeys(simulator.day(4).webhooks))
FILES_CANNOT_GROW = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (0, r.getrlimit(r.RLIMIT_FSIZE)[1]))"
NOR_DIRECTORIES = """
import errno, os
mkdir = os.mkdir
def full(*arguments):
    if r.getrlimit(r.RLIMIT_FSIZE)[0] == 0:
        raise OSError(errno.ENOSPC, "No space left on device")
    mkdir(*arguments)
os.mkdir = full
"""


async def shows(stack, ingress, name, value):
    async def has_the_value():
        assert ingress.alive
        status, page = await stack.get(ingress, "/metrics")
        return status == 200 and f"\nfiscalstream_ingress_{name} {value:.1f}\n" in page

    await eventually(has_the_value)


async def restart(stack, ingress, **settings):
    assert ingress.stop(signal.SIGTERM) == 0
    ingress.env = environment(**stack.variables | settings)
    ingress.start()
    await stack.ready(ingress)


async def spools(stack, ingress, saying):
    await stack.ready(ingress)
    await stack.play(WEBHOOKS, ingress)
    await eventually(lambda: saying in ingress.log)
    await shows(stack, ingress, "spool_deliveries", len(WEBHOOKS))


async def all_arrive(stack, ingress):
    await shows(stack, ingress, "kafka_connected", 1)
    await shows(stack, ingress, "spool_deliveries", 0)
    assert {record.value for record in await stack.read(stack.topics.deliveries)} == {one.body for one in WEBHOOKS}


async def test_it_starts_while_a_topic_has_a_retention_and_goes_on_once_that_is_gone(stack):
    await installed(stack.settings)
    await brokers.configure(stack, stack.topics.deliveries, retention_ms=10**12)
    await spools(stack, ingress := stack.launch("ingress"), "retention.ms")
    await brokers.configure(stack, stack.topics.deliveries)
    await all_arrive(stack, ingress)


@pytest.mark.parametrize("exists", [True, False])
async def test_it_starts_with_a_certificate_file_that_cannot_be_read(stack, tmp_path, exists):
    path = tmp_path / "ca.pem"
    if exists:
        path.write_text("no certificate")
    ingress = stack.launch("ingress", KAFKA_SECURITY_PROTOCOL="SSL", KAFKA_CA_FILE=path)
    await spools(stack, ingress, "FISCALSTREAM_KAFKA_CA_FILE")
    await restart(stack, ingress)
    await all_arrive(stack, ingress)


def test_invalid_kafka_settings_fail_only_the_connection_and_are_read_again(tmp_path, monkeypatch):
    given = {"KAFKA_SECURITY_PROTOCOL": "SSL", "KAFKA_CA_FILE": tmp_path / "ca.pem", "APPS__SHOP__SECRET": SECRET}
    for name, value in given.items():
        monkeypatch.setenv(f"FISCALSTREAM_{name}", str(value))
    settings, kafka_settings = configuration.load()
    assert list(settings.apps) == ["shop"]
    with pytest.raises(NeedsOperatorError, match="KAFKA_CA_FILE"):
        client_options(kafka_settings())
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    assert client_options(kafka_settings())["security_protocol"] == "SSL"

    monkeypatch.setenv("FISCALSTREAM_KAFKA_SECURITY_PROTOCOL", "TLS")
    with pytest.raises(NeedsOperatorError, match="KAFKA_SECURITY_PROTOCOL"):
        configuration.load()[1]()
    monkeypatch.setenv("FISCALSTREAM_SPOOL_MIB", "much")
    with pytest.raises(NeedsOperatorError, match="SPOOL_MIB"):
        configuration.load()


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to change another process's limits")
@pytest.mark.parametrize("patch", [FILES_CANNOT_GROW, FILES_CANNOT_GROW + NOR_DIRECTORIES], ids=["files", "directory"])
async def test_it_starts_on_a_full_disk_and_uses_the_disk_once_there_is_room(stack, patch):
    ingress = stack.launch("ingress", patch)
    await shows(stack, ingress, "kafka_connected", 1)
    await stack.ready(ingress)
    await stack.play(WEBHOOKS, ingress)
    await all_arrive(stack, ingress)
    await shows(stack, ingress, "disk_writable", 0)
    late = WEBHOOKS[0].headers(SECRET, now=1)
    assert await stack.post(WEBHOOKS[0], ingress, headers=late) == 503

    psutil.Process(ingress.process.pid).rlimit(resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
    await shows(stack, ingress, "disk_writable", 1)
    assert await stack.post(WEBHOOKS[0], ingress, headers=late) == 202
    assert binding.Binding(ingress.directory).read().installation == (await installed(stack.settings)).id


@pytest.mark.parametrize("history", ["published", "never reached Kafka", "of release 0.1.0"])
async def test_after_a_mistyped_prefix_it_creates_nothing_and_keeps_its_spool(stack, history):
    away = {} if history == "published" else {"KAFKA_BOOTSTRAP": f"127.0.0.1:{free_port()}"}
    await stack.ready(ingress := stack.launch("ingress", **away))
    await shows(stack, ingress, "kafka_connected", not away)
    if history == "of release 0.1.0":
        (ingress.directory / binding.FILE).unlink()
        await installed(stack.settings)
    mistyped = Stack(stack.root, stack.variables["KAFKA_BOOTSTRAP"])
    await restart(stack, ingress, TOPIC_PREFIX=mistyped.variables["TOPIC_PREFIX"])
    await spools(stack, ingress, "check FISCALSTREAM_TOPIC_PREFIX")
    assert await Administrator(mistyped).existing() == {}
    await restart(stack, ingress)
    await all_arrive(stack, ingress)


@pytest.mark.parametrize("is_set_up", [False, True])
async def test_it_serves_another_installation_under_its_prefix_only_once_an_operator_says_so(stack, is_set_up):
    (directory := stack.root / "ingress0").mkdir()
    with closing(open_spool(stack.settings, directory)):
        former = binding.Remembered(topic_prefix=stack.settings.topic_prefix, installation="on-another-cluster")
        binding.Binding(directory).write(former)
    if is_set_up:
        await installed(stack.settings)
    await spools(stack, ingress := stack.launch("ingress"), "fiscalstream spool adopt")
    assert bool(await Administrator(stack).existing()) == is_set_up

    adopt = ("spool", "adopt", "--data-dir", directory)
    assert (await cli(stack.variables, *adopt, stdin="n\n")).status == 1
    assert binding.Binding(directory).read() == former
    assert (await cli(stack.variables, *adopt, "--yes")).status == 0
    await all_arrive(stack, ingress)
