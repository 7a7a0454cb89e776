"""Apache Kafka as a child process: one KRaft node that is both broker and controller."""

import subprocess
import uuid
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import uvloop

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.kafka.connection import probe
from fiscalstream.logs import log
from fiscalstream.retries import retry
from fiscalstream.settings import Settings
from fiscalstream_cli.local.children import Watch, child, exit_on_signals
from fiscalstream_cli.local.java import KAFKA_VERSION, class_path, java
from fiscalstream_cli.local.ports import require_free

_JVM = [
    "-Xms128m",
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",  # the optimizing compiler would take a core from the services beside it
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


def properties(port: int, directory: Path) -> dict[str, object]:
    return {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@127.0.0.1:{port + 1}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{port + 1}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port}",
        "log.dirs": directory.resolve() / "log",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "log.cleaner.dedupe.buffer.size": 8 * 1024 * 1024,
    }


def command(
    directory: Path,
    config: Mapping[str, object],
    *,
    cluster_id: str | None = None,
    formatting: Sequence[str] = (),
) -> list[str]:
    """Writes the configuration, formats the storage if it is new, and returns the command that runs the node."""
    start, file = [java(), *_JVM, "-cp", class_path()], directory / "server.properties"
    file.write_text("".join(f"{name}={_escaped(str(value))}\n" for name, value in config.items()))
    if not (directory / "log" / "meta.properties").exists():
        cluster_id = cluster_id or urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        tool = [
            *start,
            "kafka.tools.StorageTool",
            "format",
            f"--cluster-id={cluster_id}",
            "-c",
            str(file),
            *formatting,
        ]
        done = subprocess.run(tool, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = (done.stderr or done.stdout).strip().partition("\n")[0]
            raise NeedsOperatorError(f"Kafka could not format {directory} ({cause}): choose another --data-dir")
    return [*start, "kafka.Kafka", str(file)]


def _escaped(value: str) -> str:
    """Java reads a properties file as Latin-1, and a path may hold accents."""
    units = memoryview(value.encode("utf-16")).cast("H")[1:]
    return "".join(chr(unit) if 32 < unit < 127 and unit != 92 else f"\\u{unit:04x}" for unit in units)


def serve(port: int, directory: Path) -> None:
    """Runs until SIGTERM or Ctrl-C."""
    exit_on_signals()
    with hosting.exclusive(directory):
        require_free([(port, "--port"), (port + 1, "--port")])
        uvloop.run(_serve(command(directory, properties(port, directory)), port, directory))


async def _serve(start: Sequence[str], port: int, directory: Path) -> None:
    stopping = hosting.stop_signal()
    async with node(start, directory) as watch, hosting.running(_announce(port)) as tasks:
        await hosting.until(stopping, [watch, *tasks])


@asynccontextmanager
async def node(start: Sequence[str], directory: Path, **options: Any) -> AsyncIterator[Watch]:
    """Runs what `command` returned, as `children.child` does. Kafka's own warnings go to kafka.log."""
    output = directory / "kafka.log"
    with output.open("wb") as file:
        async with child("Kafka", start, str(output), stdout=file, stderr=file, **options) as watch:
            yield watch


async def _announce(port: int) -> None:
    settings = Settings.model_construct(kafka_bootstrap=f"127.0.0.1:{port}")
    await retry(lambda: probe(settings), on=TryAgainError, every=0.5)
    log.info("Kafka listening", version=KAFKA_VERSION, bootstrap=settings.kafka_bootstrap)
