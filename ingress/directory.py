"""The running ingress's data directory, which on a full disk may not even exist yet."""

import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from fiscalstream import hosting
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings
from ingress.binding import Binding


class DataDirectory:
    """Its methods block, and may be called from any thread."""

    def __init__(self, settings: Settings, path: Path) -> None:
        self.binding = Binding(path)
        self.binding.remember_if_new(settings)
        self._path = path
        self._lock: ExitStack | None = None
        self._threads = threading.Lock()

    def claim(self) -> Path:
        """Creates and locks the directory unless that is done, and saves its binding. Call it before opening a file.

        Raises DiskUnavailableError on a full disk, and NeedsOperatorError if the directory is in use or not writable.
        """
        with self._threads:
            if self._lock is None:
                lock = ExitStack()
                lock.enter_context(hosting.exclusive(self._path))
                self._lock = lock
            self.binding.save()
        return self._path

    def save_binding(self) -> None:
        with suppress(NeedsOperatorError):  # the spool reports the same fault
            self.claim()

    def close(self) -> None:
        if self._lock:
            self.save_binding()
            self._lock.close()
