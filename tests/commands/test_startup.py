"""A command that cannot start says why in one line, and one that is told to stop leaves nothing behind."""

import functools
import socket
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import jgo
import pytest
from structlog.testing import capture_logs

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError
from fiscalstream_cli.local.java import class_path
from fiscalstream_cli.local.ports import Ports
from tests.support.processes import free_port
from tests.support.stack import eventually
from tests.support.terminal import Terminal


def start(directory, command, port=None, env=None, **settings):
    ports = Ports(*(free_port() for _ in Ports._fields))
    options = [f"--port={port or ports.kafka}"]
    if command == "dev":
        options = [f"--kafka-port={ports.kafka}", f"--ingress-port={port or ports.ingress}"]
        options += [f"--worker-port={ports.worker}", f"--archiver-port={ports.archiver}"]
    usual = {"KAFKA_BOOTSTRAP": f"127.0.0.1:{free_port()}", "API_TOKEN": "a-token", "APPS__SHOP__SECRET": "a-secret"}
    return Terminal(directory, command, *options, "--data-dir=data", env=env, **usual | settings)


async def refusal(terminal):
    with terminal:
        assert await terminal.exit_status() == 1
        (line,) = terminal.text.splitlines()
    assert line.startswith("fiscalstream: ")
    return line


@pytest.mark.parametrize(
    ("command", "settings", "expected"),
    [
        ("ingress", {"APPS__SHOP__SECRET": None}, "set FISCALSTREAM_APPS__<APP>__SECRET"),
        ("ingress", {"APPS__SHOP__SECRET": " ", "APPS__SHOP__TOKEN": "t"}, "SHOP__SECRET is not set or is empty"),
        ("ingress", {"KAFKA_BOOTSRAP": "x:1"}, "did you mean FISCALSTREAM_KAFKA_BOOTSTRAP?"),
        ("worker", {"API_TOKEN": ""}, "FISCALSTREAM_API_TOKEN is not set: set it"),
        ("worker", {"PARTITIONS": "twelve"}, "FISCALSTREAM_PARTITIONS is not valid"),
        ("dev", {"API_TOKN": "x"}, "did you mean FISCALSTREAM_API_TOKEN?"),
        ("dev", {"APPS__SHOP__SECRET": "", "APPS__SHOP__TOKEN": "t"}, "SHOP__SECRET is not set or is empty"),
    ],
)
async def test_a_missing_empty_or_mistyped_setting_is_named(tmp_path, command, settings, expected):
    assert expected in await refusal(start(tmp_path, command, **settings))


@pytest.mark.parametrize("command", ["kafka", "ingress", "worker", "dev"])
async def test_a_busy_port_is_named_with_the_option_that_changes_it(tmp_path, command):
    port = free_port()
    busy = port + 1 if command == "kafka" else port  # its controller's
    with socket.create_server(("127.0.0.1", busy)):
        line = await refusal(start(tmp_path, command, port))
    assert f"cannot listen on 127.0.0.1:{busy}" in line
    assert f"choose another {'--ingress-port' if command == 'dev' else '--port'}" in line


@pytest.mark.parametrize("command", ["kafka", "ingress", "worker", "dev"])
async def test_a_data_directory_in_use_is_refused(tmp_path, command):
    with hosting.exclusive(tmp_path / "data"):
        assert "data is in use by another process" in await refusal(start(tmp_path, command))


async def test_without_java_the_fix_is_named(tmp_path):
    line = await refusal(start(tmp_path, "dev", env={"PATH": str(tmp_path), "JAVA_HOME": ""}))
    assert "needs Java and none was found: install Java 17" in line


async def test_an_old_java_is_refused(tmp_path):
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2\n")
    java.chmod(0o755)
    assert "is too old for Kafka" in await refusal(start(tmp_path, "kafka", env={"JAVA_HOME": str(tmp_path)}))


@pytest.mark.parametrize("command", [pytest.param("kafka", marks=pytest.mark.broker), "ingress", "worker"])
async def test_sigterm_exits_0_and_leaves_no_process(tmp_path, command):
    with start(tmp_path, command) as terminal:
        await terminal.until(lambda: "listening" in terminal.text or terminal.child("kafka.Kafka"))
        terminal.process.terminate()
        assert await terminal.exit_status() == 0
        assert terminal.descendants() == []


async def test_sigterm_while_kafka_is_being_set_up_exits_0_too(java, tmp_path):
    with start(tmp_path, "dev") as terminal:
        await terminal.until(lambda: terminal.child("kafka.tools.StorageTool") or terminal.child("kafka.Kafka"))
        terminal.process.terminate()
        assert await terminal.exit_status() == 0
        await eventually(lambda: not terminal.descendants())


class _Repository(SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        target.write(source.read(20_000 if self.path in self.server.cut_short else None))

    def log_message(self, *_):
        pass


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A Maven repository on loopback with the artifacts `one` and `two`, and an empty cache."""
    for name in ("one", "two"):
        base = tmp_path / f"remote/example/{name}/1/{name}-1"
        base.parent.mkdir(parents=True)
        names = f"<groupId>example</groupId><artifactId>{name}</artifactId><version>1</version>"
        base.with_suffix(".pom").write_text(f"<project>{names}</project>")
        with zipfile.ZipFile(base.with_suffix(".jar"), "w") as jar:
            jar.writestr("filling", bytes(500_000))
    handler = functools.partial(_Repository, directory=tmp_path / "remote")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.cut_short = set()
        monkeypatch.setattr(jgo, "MAVEN_CENTRAL_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("M2_REPO", str(tmp_path / "m2"))
        monkeypatch.setenv("JGO_CACHE_DIR", str(tmp_path / "jgo"))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_download_tells_of_its_progress_and_a_cached_one_is_silent(repository):
    with capture_logs() as first:
        class_path("example:one:1+example:two:1")
    with capture_logs() as second:
        class_path("example:one:1+example:two:1")
    assert first[0]["event"] == "Downloading Kafka, once"
    assert (first[-1]["event"], first[-1]["megabytes"]) == ("Kafka downloaded", 1.0)
    assert second == []


def test_a_download_that_broke_off_is_made_good_by_the_next_start(repository):
    repository.cut_short.add("/example/two/1/two-1.jar")
    with capture_logs():
        with pytest.raises(NeedsOperatorError, match="could not be fetched"):
            class_path("example:one:1+example:two:1")
        repository.cut_short.clear()
        jars = class_path("example:one:1+example:two:1").split(":")
    assert [len(zipfile.ZipFile(jar).read("filling")) for jar in jars] == [500_000] * 2
