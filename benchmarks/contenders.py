"""The stream processors that are compared, and how each peer is installed under build/."""

import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fiscalstream_cli.local.java import KAFKA_VERSION, class_path, java

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks" / "peers"
_INSTALLED = ROOT / "build" / "peers"


class Contender(NamedTuple):
    name: str
    label: str
    does_whole_job: bool
    install: Callable[[], list[str]] | None  # returns its command; None for ours
    most_documents: int = 1_000_000  # in a run
    warm_up: float = 0.1  # in runs
    ready_when: str = ""  # is in its output


def _python(peer: str, script: str, *arguments: str) -> list[str]:
    home, wanted = _INSTALLED / peer, PEERS / f"{peer}.txt"
    python, installed = str(home / "bin" / "python"), home / wanted.name
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--requirement", wanted], check=True)
        installed.write_text(wanted.read_text())
    return [python, str(PEERS / script), *arguments]


def quix_small() -> list[str]:
    return _python("quix", "quix_small.py")


def kafka_streams(main_class: str = "StreamsSmall") -> list[str]:
    jars = class_path(f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}+org.slf4j:slf4j-simple:1.7.36")
    classes = _INSTALLED / "kafka-streams"
    compiler = [java(), "--module", "jdk.compiler/com.sun.tools.javac.Main"]
    subprocess.run([*compiler, "-cp", jars, "-d", classes, *PEERS.glob("*.java")], check=True)
    quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    no_delay = "-Dsun.net.httpserver.nodelay=true"  # or each answer over HTTP waits 40 ms for an ACK
    return [java(), quiet, no_delay, "-cp", f"{classes}{os.pathsep}{jars}", main_class]


OURS = Contender("ours", "Fiscalstream", True, None)
CONTENDERS = (
    OURS,
    Contender("quix_whole", "Quix Streams with our library", True, lambda: _python("quix", "quix_whole.py")),
    Contender("quix", "Quix Streams", False, quix_small),
    Contender("kafka_streams", "Kafka Streams", False, kafka_streams, warm_up=5),
    Contender(
        "faust",
        "Textbook Faust",
        False,
        lambda: _python("faust", "faust_small.py", "worker", "--without-web"),
        most_documents=5_000,
        ready_when="OK ^",  # it can drop records that are waiting while it starts
    ),
)
