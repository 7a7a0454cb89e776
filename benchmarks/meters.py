"""What a process tree has used, and the figures that a part collects."""

import math
import os
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarks.checks import WrongOutputError
from tests.support.processes import COMMAND, Service, environment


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


def on_one_core(pid: int) -> None:
    os.sched_setaffinity(pid, {max(os.sched_getaffinity(0))})


def command_cost(arguments: list[str], settings: dict[str, object]) -> tuple[float, float, float]:
    """On one core: a command's CPU seconds, its seconds by the clock, and its peak memory in MiB."""
    began, peak = time.monotonic(), 0
    process = subprocess.Popen([*COMMAND, *arguments], env=environment(**settings), stdout=subprocess.DEVNULL)
    on_one_core(process.pid)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        # Not the usage's own peak, which starts from this process's size.
        with open(f"/proc/{process.pid}/status") as status:
            peak = max([peak, *(int(line.split()[1]) for line in status if line.startswith("VmHWM:"))])
        time.sleep(0.02)
    process.returncode = os.waitstatus_to_exitcode(ended[1])
    if process.returncode:
        raise WrongOutputError(f"{arguments[0]} failed")
    return ended[2].ru_utime + ended[2].ru_stime, time.monotonic() - began, peak / 1024


def disk_bytes(directories: Iterable[Path]) -> int:
    """By blocks, since Kafka's index files are sparse."""
    return sum(file.stat().st_blocks * 512 for home in directories for file in home.rglob("*") if file.is_file())


def percentile(values: Iterable[float], share: float) -> float:
    """By nearest rank."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * share) - 1]
