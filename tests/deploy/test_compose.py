"""docker-compose.yml without a Docker engine: Compose resolves it, and its commands then run on loopback."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack, aclosing
from pathlib import Path

import pytest
import yaml

from fiscalstream import Client, simulator, subscribe
from fiscalstream.settings import Settings, load_settings
from fiscalstream_cli.local.java import KAFKA_VERSION, class_path
from fiscalstream_cli.local.java import java as java_command
from tests.deploy.containers import ROOT, mover, program
from tests.deploy.proxy import Proxy
from tests.kafka.tools import cli
from tests.support.processes import environment, free_port, run
from tests.support.stack import eventually
from tests.support.terminal import Terminal

INGRESSES, WORKERS = ["ingress", "ingress-2"], ["api", "worker-2"]
EXAMPLE = (ROOT / ".env.example").read_text()
FILLED_IN = re.sub(r"(?m)^(FISCALSTREAM_(\w+))=$", r"\1=my-\2", EXAMPLE)
SECRET, HOOK_TOKEN, API_TOKEN = "my-APPS__SHOP__SECRET", "my-APPS__SHOP__TOKEN", "my-API_TOKEN"


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """Runs `docker compose config` beside a .env with the given text."""
    compose = ["docker-compose"]
    if not shutil.which("docker-compose"):
        compose = ["docker", "compose"]
        if subprocess.run("docker compose version", shell=True, capture_output=True, check=False).returncode:
            pytest.skip("needs Docker Compose, which .ci/tools installs")

    def run(env_file):
        directory = tmp_path_factory.mktemp("compose")
        shutil.copy(ROOT / "docker-compose.yml", directory)
        (directory / ".env").write_text(env_file)
        options = {"cwd": directory, "env": environment(), "timeout": 120}
        return subprocess.run([*compose, "config"], capture_output=True, text=True, check=False, **options)

    return run


@pytest.fixture(scope="module")
def services(config):
    done = config(FILLED_IN)
    assert done.returncode == 0, done.stderr
    return yaml.safe_load(done.stdout)["services"]


def mounts(service):
    """By target, the volume's name or None. Compose 1 prints the short form."""
    if isinstance(service["volumes"][0], dict):
        return {volume["target"]: volume.get("source") for volume in service["volumes"]}
    return {
        parts[1 % len(parts)]: parts[0] if parts[1:] else None for parts in (v.split(":") for v in service["volumes"])
    }


def test_the_example_holds_no_secret_and_does_not_start(config, tmp_path, monkeypatch):
    done = config(EXAMPLE)
    assert done.returncode != 0
    assert "set it in .env" in done.stderr
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text(EXAMPLE)
    assert (load_settings().apps, load_settings().api_token) == ({}, None)


def test_the_examples_optional_lines_are_valid_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text(FILLED_IN.replace("#FISCALSTREAM", "FISCALSTREAM").replace("=\n", "=x\n"))
    assert load_settings().kafka_security_protocol == "SASL_SSL"


def test_nothing_is_published_beyond_loopback(services):
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] if isinstance(port, dict) else port.split(":")[0] for port in ports] == ["127.0.0.1"] * 8


def test_each_secret_reaches_only_those_who_need_it(services):
    def holders(secret):
        return sorted(name for name, service in services.items() if secret in service["environment"].values())

    assert (holders(SECRET), holders(HOOK_TOKEN), holders(API_TOKEN)) == (INGRESSES, INGRESSES, WORKERS)


def test_the_mask_reaches_the_ingresses_and_the_containers_that_commands_run_in(config):
    services = yaml.safe_load(config(FILLED_IN.replace("#FISCALSTREAM_MASK", "FISCALSTREAM_MASK")).stdout)["services"]
    given = [services[name]["environment"]["FISCALSTREAM_MASK_EMAIL_ADDRESSES"] for name in INGRESSES + WORKERS]
    assert given == ["true"] * 4


def test_every_service_restarts_and_keeps_its_document_in_a_volume(services):
    for name, service in services.items():
        data = service["environment"]["KAFKA_LOG_DIRS"] if name == "kafka" else service["command"][-1]
        expected = {"/etc/caddy": "compose", "/data": name} if name == "proxy" else {data: name}
        expected |= {"/archive": "archive"} if name in (*WORKERS, "archiver") else {}
        assert service["restart"] == "unless-stopped"
        assert {target: Path(source).name for target, source in mounts(service).items()} == expected


def test_workers_have_their_own_names_and_deliveries_are_taken_without_kafka(services):
    assert [services[name]["hostname"] for name in WORKERS] == WORKERS
    assert not any("depends_on" in services[name] for name in ("proxy", *INGRESSES))


def test_the_examples_lines_put_tls_and_nothing_else_on_the_internet(config):
    proxy = yaml.safe_load(config(FILLED_IN.replace("#PROXY", "PROXY")).stdout)["services"]["proxy"]
    assert proxy["environment"] == {"PROXY_DOMAIN": "hooks.example.com"}
    assert re.findall(r"\d+\.\d+\.\d+\.\d+", str(proxy["ports"])) == ["127.0.0.1", "0.0.0.0"]


def test_the_images_are_the_tested_kafka_and_a_user_that_is_not_root(services):
    last_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    (user,) = re.findall(r"(?m)^USER (\d+)$", last_stage)
    assert int(user) > 0
    assert f"--uid {user} " in last_stage
    assert services["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"


class Container:
    """A service's own words, with every address moved to loopback and its volume to a directory."""

    def __init__(self, service, directory, port, others):
        directory.mkdir()
        self.directory, self.port = directory, port
        moves = others | {"8080": self.port, "6066": self.port, "8090": self.port}
        moves |= {"0.0.0.0": "127.0.0.1", "kafka:": "127.0.0.1:"} | dict.fromkeys(mounts(service), directory / "data")
        moved = mover(moves | {"/archive": directory.parent / "archive"})
        self.command = [moved(word) for word in service.get("command") or []]
        self.env = {name: moved(value) for name, value in service["environment"].items()}
        kind, checker, *arguments = map(moved, service["healthcheck"]["test"])
        assert kind == "CMD"
        self._check = [sys.executable, *arguments] if checker == "python" else [checker, *arguments]

    async def is_healthy(self):
        return (await asyncio.to_thread(run, self._check, environment(), self.directory)).returncode == 0

    def run(self):
        self.terminal = Terminal(self.directory, *self.command, env=self.env)
        return self.terminal

    def run_kafka(self):
        """As Apache's image does: its wrapper turns the environment into properties and formats the storage."""
        start, here = (
            [java_command(), "-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", class_path()],
            self.directory,
        )
        (here / "defaults").mkdir()
        for name in ("log4j2.yaml", "tools-log4j2.yaml"):
            (here / "defaults" / name).touch()
        setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "defaults", "-M", "none", "-F", "."]
        env = self.env | {"JDK_JAVA_OPTIONS": os.environ["JDK_JAVA_OPTIONS"]}  # but no KAFKA_* of the developer's
        subprocess.run([*start, *setup], cwd=here, env=env, check=True, timeout=200)
        return program([*start, "kafka.Kafka", "server.properties"], here)


def upgrade_commands(services, directory, failing="nothing"):
    """Runs the upgrade script with a `docker` that only takes notes. Gives its status, and what it asked of Compose."""
    (directory / "docker").write_text(
        f"""#!/bin/sh
        shift; echo "$*" >> {directory}/asked
        case "$*" in "config --services") printf '%s\\n' {" ".join(services)};; *{failing}) exit 1;; esac"""
    )
    (directory / "docker").chmod(0o755)
    done = subprocess.run([ROOT / "deploy/compose/upgrade"], env={"PATH": f"{directory}:{os.environ['PATH']}"})
    return done.returncode, [line.split() for line in (directory / "asked").read_text().splitlines()]


def test_the_upgrade_stops_at_a_service_that_does_not_get_ready(services, tmp_path):
    status, commands = upgrade_commands(services, tmp_path, failing="ingress")
    assert (status, commands[-1][-1]) == (1, "ingress")


class Feed:
    """Ten deliveries a second, each sent once, whatever became of the last."""

    def __init__(self, url, webhooks):
        self._url, self._left, self._posts = url, list(webhooks), []
        self._sender = asyncio.create_task(self._send(webhooks[0]))

    @property
    def sent(self):
        return len(self._posts)

    def _play(self, webhooks):
        return asyncio.create_task(simulator.play(webhooks, self._url, SECRET, token=HOOK_TOKEN))

    async def _send(self, repeat):
        while True:
            self._posts.append(self._play([self._left.pop() if self._left else repeat]))
            await asyncio.sleep(0.1)

    async def finish(self):
        """Sends the rest, and counts all answers by status."""
        self._sender.cancel()
        return sum(await asyncio.gather(*self._posts, self._play(self._left)), Counter())


async def test_it_carries_a_day_to_any_worker_and_its_upgrade_fails_no_delivery(services, tmp_path, java):
    port = free_port()
    kafka_ports = {"19092": free_port(), "9092": port, "9093": port + 1}
    ports = {name: free_port() for name in services if name != "proxy"}
    proxy = Proxy(tmp_path, {name: ports[name] for name in INGRESSES})
    others = kafka_ports | {"ingress:8080": f"127.0.0.1:{ports['ingress']}"}
    containers = {name: Container(services[name], tmp_path / name, ports[name], others) for name in ports}
    kafka, ingresses, workers = containers["kafka"], *([containers[n] for n in names] for names in (INGRESSES, WORKERS))
    archiver = containers["archiver"]
    archiver.env["FISCALSTREAM_ARCHIVE_HOSTS"] = "localhost"  # so that it follows no link
    day, url = simulator.day(60), f"{proxy.url}/webhooks/shop"
    with ExitStack() as running:
        running.enter_context(proxy.run(services["proxy"]["command"]))
        for container in (*ingresses, *workers, archiver):
            assert not await container.is_healthy()
            await running.enter_context(container.run()).shows("listening")
        for container in ingresses:
            await eventually(container.is_healthy)
        assert not any([await container.is_healthy() for container in (kafka, *workers, archiver)])
        assert set(await simulator.play(day.webhooks[:20], url, SECRET, token=HOOK_TOKEN)) == {200}

        running.enter_context(kafka.run_kafka())
        for container in (kafka, *workers, archiver):
            await eventually(container.is_healthy, timeout=200, every=0.5)

        status, commands = upgrade_commands(services, tmp_path)
        feed, replaced = Feed(url, day.webhooks[20:]), []
        for command in commands:
            match command:
                case ["exec", "-T", "proxy", *words]:
                    await asyncio.to_thread(proxy.execute, words)
                case ["up", "--detach", "--no-deps", "--wait", name] if name != "kafka":  # whose image is the same
                    container, sent_before = containers[name], feed.sent
                    os.kill(container.terminal.process.pid, signal.SIGTERM)
                    assert await container.terminal.exit_status() == 0
                    if name in INGRESSES:  # down for as many deliveries as would switch the feed off
                        await eventually(lambda before=sent_before: feed.sent > before + 10)
                    running.enter_context(container.run())
                    await eventually(container.is_healthy, every=0.5)
                    replaced.append(name)
                case _:
                    assert command[0] in ("config", "build") or command[-1] == "kafka"
        assert (status, replaced) == (0, [*WORKERS, *INGRESSES, "archiver"])
        assert set(await feed.finish()) == {200}

        for worker in workers:
            async with Client(url=f"http://127.0.0.1:{worker.port}", token=API_TOKEN, patience=90) as client:

                async def has_the_day(client=client):
                    return {
                        d.subject: (d.status, d.clearance, tuple(d.flags)) async for d in client.documents()
                    } == day.outcomes

                await eventually(has_the_day)

        api = containers["api"]
        inside = {name.removeprefix("FISCALSTREAM_"): value for name, value in api.env.items()}
        inside.setdefault("API_URL", Settings.model_fields["api_url"].default.replace("6066", str(api.port)))

        async def doctor_passes():
            ran = await cli(inside, "doctor")
            assert ran.status == 0, ran.out
            return True

        await eventually(doctor_passes)

        from_the_host = load_settings(kafka_bootstrap=f"127.0.0.1:{port}")
        async with asyncio.timeout(90), aclosing(subscribe(None, settings=from_the_host)) as changes:
            assert (await anext(changes)).document.app == "shop"
