"""What a process tree has used, and the figures that a part collects."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import psutil

from tests.support.processes import Service


class Figures(defaultdict[str, list[float]]):
    """Each name has one value per run."""

    def __init__(self) -> None:
        super().__init__(list)

    def add(self, of: str, **values: float) -> None:
        for name, value in values.items():
            self[f"{of}.{name}"].append(round(value, 3))
        print(f"  {of}:", ", ".join(f"{name} {value:,.1f}" for name, value in values.items()), flush=True)


def _tree(service: Service) -> list[psutil.Process]:
    root = psutil.Process(service.process.pid)
    return [root, *root.children(recursive=True)]


def cpu_seconds(service: Service) -> float:
    """User and system time, of every thread and every child, living or not."""
    return sum(sum(process.cpu_times()[:4]) for process in _tree(service))


def peak_mib(service: Service) -> float:
    """The kernel's high-water mark of resident memory, since the start."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in _tree(service))
    return sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) / 1024


def disk_bytes(directories: Iterable[Path]) -> int:
    """By blocks, since Kafka's index files are sparse."""
    return sum(file.stat().st_blocks * 512 for home in directories for file in home.rglob("*") if file.is_file())


def percentile(values: Iterable[float], share: float) -> float:
    """By nearest rank."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * share) - 1]
