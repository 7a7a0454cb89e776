"""Writes the class archive that halves the time in which a broker starts. `make test` runs it once."""

import asyncio
import subprocess
import tempfile
from pathlib import Path

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import prepare
from fiscalstream.settings import Settings
from fiscalstream_cli.local import kafka
from tests.support.local_kafka import CLASS_ARCHIVE
from tests.support.processes import free_port
from tests.support.stack import eventually


def write_class_archive():
    """Starts and stops a broker. Java saves the classes that it loaded."""
    with tempfile.TemporaryDirectory(dir=CLASS_ARCHIVE.parent) as scratch:
        directory, port = Path(scratch), free_port()
        java, *rest = kafka.command(directory, kafka.properties(port, directory))
        command = [java, f"-XX:ArchiveClassesAtExit={directory / 'archive'}", *rest]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as broker:
            try:
                asyncio.run(eventually(lambda: broker.poll() is not None or _is_set_up(port)))
            finally:
                broker.terminate()
        (directory / "archive").replace(CLASS_ARCHIVE)


async def _is_set_up(port):
    try:
        return await prepare(Settings.model_construct(kafka_bootstrap=f"127.0.0.1:{port}", partitions=1))
    except TryAgainError:
        return False


if __name__ == "__main__":
    write_class_archive()
