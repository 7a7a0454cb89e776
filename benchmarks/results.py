"""Each part's figures in a JSON file of its own, with where and when they were measured."""

import json
import os
import platform
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

import psutil

from fiscalstream_cli.local.java import KAFKA_VERSION, java


class Results:
    """Figures are named `<part>.<of>.<name>`. One of a part that has not been run raises KeyError."""

    def __init__(self, directory: Path) -> None:
        self.parts = {file.stem: json.loads(file.read_text()) for file in sorted(directory.glob("*.json"))}

    def runs(self, name: str) -> list[float]:
        part, _, figure = name.partition(".")
        return self.parts[part]["figures"][figure]

    def __getitem__(self, name: str) -> float:
        """The median of its runs; for a peak, the highest."""
        return (max if name.endswith("peak_mib") else median)(self.runs(name))


def save(directory: Path, part: str, figures: Mapping[str, list[float]]) -> None:
    about = {"date": f"{datetime.now(UTC):%Y-%m-%d}", "machine": _machine(), "software": _software()}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{part}.json").write_text(json.dumps(about | {"figures": figures}, indent=1) + "\n")


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    return f"{len(os.sched_getaffinity(0))} cores of {model}, {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux"


def _software() -> str:
    said = subprocess.run([java(), "--version"], capture_output=True, text=True, check=True).stdout
    return f"Python {platform.python_version()}, Java {said.split()[1]}, Kafka {KAFKA_VERSION}"
