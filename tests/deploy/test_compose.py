"""docker-compose.yml without a Docker engine: Compose resolves it, and its commands then run on loopback."""

import asyncio
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, aclosing
from pathlib import Path

import pytest
import yaml

from fiscalstream import Client, simulator, subscribe
from fiscalstream.settings import Settings, load_settings
from fiscalstream_cli.local.java import KAFKA_VERSION, class_path, java
from tests.kafka.tools import cli
from tests.support.processes import environment, free_port
from tests.support.stack import eventually
from tests.support.terminal import Terminal

ROOT = Path(__file__).parents[2]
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
            pytest.skip("needs Docker Compose (Debian: apt install docker-compose)")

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
    assert [port["host_ip"] if isinstance(port, dict) else port.split(":")[0] for port in ports] == ["127.0.0.1"] * 3


def test_each_secret_reaches_only_those_who_need_it(services):
    def holders(secret):
        return {name for name, service in services.items() if secret in service["environment"].values()}

    assert (holders(SECRET), holders(HOOK_TOKEN), holders(API_TOKEN)) == ({"ingress"}, {"ingress"}, {"api", "worker"})


def test_every_service_restarts_and_keeps_its_document_in_a_volume(services):
    for name, service in services.items():
        data = service["environment"]["KAFKA_LOG_DIRS"] if name == "kafka" else service["command"][-1]
        assert service["restart"] == "unless-stopped"
        assert mounts(service) == {data: None if name == "worker" else name}


def test_workers_can_be_scaled_and_the_ingress_starts_without_kafka(services):
    assert not {"ports", "container_name", "hostname"} & set(services["worker"])
    assert "depends_on" not in services["ingress"]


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
        moves = others | {"8080": self.port, "6066": self.port, "0.0.0.0": "127.0.0.1", "kafka:": "127.0.0.1:"}
        moves |= dict.fromkeys(mounts(service), directory / "data")
        pattern = re.compile("|".join(map(re.escape, moves)))

        def moved(word):
            return pattern.sub(lambda found: str(moves[found[0]]), str(word))

        self.command = [moved(word) for word in service.get("command") or []]
        self.env = {name: moved(value) for name, value in service["environment"].items()}
        kind, program, *arguments = map(moved, service["healthcheck"]["test"])
        assert kind == "CMD"
        self._check = [sys.executable if program == "python" else program, *arguments]

    async def is_healthy(self):
        return (await asyncio.to_thread(subprocess.run, self._check, capture_output=True)).returncode == 0

    def run(self):
        return Terminal(self.directory, *self.command, env=self.env)

    def run_kafka(self):
        """As Apache's image does: its wrapper turns the environment into properties and formats the storage."""
        start, here = [java(), "-Xmx512m", "-cp", class_path()], self.directory
        (here / "defaults").mkdir()
        for name in ("log4j2.yaml", "tools-log4j2.yaml"):
            (here / "defaults" / name).touch()
        setup = ["kafka.docker.KafkaDockerWrapper", "setup", "-D", "defaults", "-M", "none", "-F", "."]
        subprocess.run([*start, *setup], cwd=here, env=self.env, check=True, timeout=200)
        return subprocess.Popen([*start, "kafka.Kafka", "server.properties"], cwd=here)


async def test_its_commands_settings_and_health_checks_carry_a_day_to_any_worker(services, tmp_path):
    port = free_port()
    kafka_ports = {"19092": free_port(), "9092": port, "9093": port + 1}
    ports = {name: free_port() for name in services}
    others = kafka_ports | {"ingress:8080": f"127.0.0.1:{ports['ingress']}"}
    containers = {name: Container(service, tmp_path / name, ports[name], others) for name, service in services.items()}
    ingress, kafka, workers = containers["ingress"], containers["kafka"], [containers["api"], containers["worker"]]
    day = simulator.day(40)
    with ExitStack() as running:
        for container in (ingress, *workers):
            assert not await container.is_healthy()
            await running.enter_context(container.run()).shows("listening")
        await eventually(ingress.is_healthy)
        assert not any([await container.is_healthy() for container in (kafka, *workers)])
        url = f"http://127.0.0.1:{ingress.port}/webhooks/shop"
        assert set(await simulator.play(day.webhooks, url, SECRET, token=HOOK_TOKEN)) == {200}

        broker = running.enter_context(kafka.run_kafka())
        running.callback(broker.kill)
        for container in (kafka, *workers):
            await eventually(container.is_healthy, timeout=200, every=0.5)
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
