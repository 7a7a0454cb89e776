"""Java, and Apache Kafka's own jars."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from tempfile import gettempdir

from filelock import FileLock

from fiscalstream.errors import NeedsOperatorError

KAFKA_VERSION = "4.4.0"
_ARTIFACTS = f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36"
_FIX = "install Java 17 or later (Debian: apt install default-jre-headless), or set JAVA_HOME"


def java() -> str:
    home = os.environ.get("JAVA_HOME")
    found = shutil.which("java", path=Path(home, "bin")) if home else shutil.which("java")
    if found is None:
        raise NeedsOperatorError(f"the local Kafka needs Java and none was found: {_FIX}")
    said = subprocess.run([found, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(\d+)', said)
    if version is None or int(version[1]) < 17:
        raise NeedsOperatorError(f"{found} is too old for Kafka, or does not run: {_FIX}")
    return found


def class_path(artifacts: str = _ARTIFACTS) -> str:
    """Downloads the jars from Maven Central on first use, into jgo's cache."""
    from fiscalstream_cli.local.download import jars

    # Two first runs at once would each find the other's half-written files.
    with FileLock(Path(gettempdir(), f"fiscalstream-jars-{os.getuid()}.lock")):
        try:
            return os.pathsep.join(map(str, jars(artifacts)))
        except (OSError, RuntimeError) as error:
            raise NeedsOperatorError(
                f"Kafka's jars could not be fetched ({type(error).__name__}): check the connection to Maven Central"
            ) from None
