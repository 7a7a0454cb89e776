"""Fetching jars with jgo: visibly, and so that an interruption leaves nothing half done."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jgo
from jgo.maven import PythonResolver
from rich.console import Console
from rich.progress import FileSizeColumn, Progress, SpinnerColumn, TextColumn

from fiscalstream.logs import log

_LOG_EVERY_SECONDS = 5


def jars(artifacts: str) -> list[Path]:
    """Silent when all is cached."""
    columns = SpinnerColumn(), "Downloading Kafka, once:", FileSizeColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    resolver = _Resolver(bar)
    try:
        built = jgo.build(artifacts, resolver=resolver)
        # jgo takes any directory with a jar in it for complete, but writes this file last.
        if not built.lock_path.exists():
            built = jgo.build(artifacts, resolver=resolver, update=True)
    finally:
        if bar.live.is_started:
            bar.stop()
    if resolver.files:
        log.info("Kafka downloaded", **resolver.so_far())
    return list(built.all_jars)


class _Resolver(PythonResolver):  # type: ignore[misc]
    """How much there is to fetch is known only at the end, so progress is a count, not a percentage."""

    def __init__(self, bar: Progress) -> None:
        super().__init__(progress_callback=self._counting)
        self._bar, self._task = bar, bar.add_task("", total=None)
        self._log_at = 0.0
        self.files = 0

    def so_far(self) -> dict[str, float]:
        return {"files": self.files, "megabytes": round(self._bar.tasks[0].completed / 1e6, 1)}

    def download(self, artifact: Any) -> Path:
        self._bar.start()
        self._bar.update(self._task, description=artifact.filename)
        self._advance(0)
        target: Path = artifact.cached_path
        incomplete = _Incomplete(artifact)
        incomplete.cached_path.unlink(missing_ok=True)
        super().download(incomplete)
        self.files += 1
        return incomplete.cached_path.replace(target)

    @contextmanager
    def _counting(self, _name: str, _size: int) -> Iterator[Callable[[int], None]]:
        yield self._advance

    def _advance(self, size: int) -> None:
        self._bar.advance(self._task, size)
        if self._bar.disable and time.monotonic() >= self._log_at:
            self._log_at = time.monotonic() + _LOG_EVERY_SECONDS
            log.info("Downloading Kafka, once", **self.so_far())


class _Incomplete:
    """An artifact under another file name. jgo writes straight into its cache, and would trust half a jar for ever."""

    def __init__(self, artifact: Any) -> None:
        self._artifact = artifact
        self.cached_path = Path(f"{artifact.cached_path}.incomplete")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._artifact, name)
