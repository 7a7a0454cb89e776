"""The broker that the tests share, and the class archive that halves the time in which a broker starts.

`python -m tests.support.local_kafka` writes the archive, as `make test` does once.
"""

import asyncio
import subprocess
import sys
import tempfile
from pathlib import Path

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.installation import administering, prepare
from fiscalstream.settings import Settings
from fiscalstream_cli.local import kafka
from tests.support.processes import Service, environment, free_port
from tests.support.stack import eventually

CLASS_ARCHIVE = Path(sys.prefix, "kafka-classes.jsa")


def java_options():
    """For JDK_JAVA_OPTIONS. Java ignores an archive of other jars or of another version."""
    archive = f'"-XX:SharedArchiveFile={CLASS_ARCHIVE}" -Xlog:disable' if CLASS_ARCHIVE.exists() else ""
    return f"-XX:TieredStopAtLevel=1 {archive}"


def launch(directory):
    broker = Service("kafka", directory / "kafka", environment())
    broker.bootstrap = f"127.0.0.1:{broker.port}"
    return broker


async def wait_for(bootstrap, log_file=None):
    """Returns once the broker serves. `log_file` is that of its `fiscalstream kafka`, which names a failure."""

    async def serves():
        log = await asyncio.to_thread(Path(log_file).read_text) if log_file else ""
        if "fiscalstream: " in log or "Traceback" in log:
            raise RuntimeError(log)
        try:
            async with administering(Settings.model_construct(kafka_bootstrap=bootstrap)):
                return True
        except TryAgainError:
            return False

    await eventually(serves, timeout=400)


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
