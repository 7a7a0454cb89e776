"""Starting the broker that the tests share."""

import sys
from pathlib import Path

from tests.support.processes import Service, environment

CLASS_ARCHIVE = Path(sys.prefix, "kafka-classes.jsa")


def java_options():
    """For JDK_JAVA_OPTIONS. Java ignores an archive of other jars or of another version."""
    archive = f'"-XX:SharedArchiveFile={CLASS_ARCHIVE}" -Xlog:disable' if CLASS_ARCHIVE.exists() else ""
    return f"-XX:TieredStopAtLevel=1 {archive}"


def launch(directory):
    broker = Service("kafka", directory / "kafka", environment())
    broker.bootstrap = f"127.0.0.1:{broker.port}"
    return broker
