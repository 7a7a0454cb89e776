"""Which installation a data directory belongs to. Its deliveries go to that one and to no other."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.kafka.publisher import Publisher, existing_installation
from fiscalstream.logs import RateLimitedLog
from fiscalstream.settings import PREFIX, Settings
from ingress.disk_queue import SPOOL
from ingress.masking_publisher import MaskingPublisher

FILE = "installation.json"


class Remembered(BaseModel, frozen=True):
    format: Literal[1] = 1
    topic_prefix: str
    installation: str | None  # its id; None until Kafka has been reached

    def __str__(self) -> str:
        return self.topic_prefix + (f" (installation {self.installation})" if self.installation else "")


class Binding:
    """A new directory belongs to the prefix of its first start, and then to the installation that it finds there.

    An installation keeps its id when it is restored, also under another prefix, and the directory follows it there.
    A directory of release 0.1.0 remembers nothing. It joins the first installation that it finds, and creates none.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._unsaved: Remembered | None = None
        self._log = RateLimitedLog()

    def remember_if_new(self, settings: Settings) -> None:
        """Call before the spool is created, which is what marks a directory as used."""
        if not any(os.path.exists(self._directory / name) for name in (FILE, SPOOL)):
            self._unsaved = Remembered(topic_prefix=settings.topic_prefix, installation=None)

    async def connect(self, settings: Settings, *, may_create: bool) -> Publisher:
        """Like `Publisher.connect`, but raises NeedsOperatorError, having created nothing, for another installation."""
        remembered, prefix = self.read(), settings.topic_prefix
        expected = remembered.installation if remembered else None
        has_moved = remembered is not None and remembered.topic_prefix != prefix
        if has_moved:
            found = await existing_installation(settings) if expected else None
            if found is None or found.id != expected:
                raise self._refusal(f"{self._directory} belongs to {remembered}, not to {prefix}")
        elif expected or not (remembered and may_create):
            found = await existing_installation(settings)
            kafka = f"Kafka at {settings.kafka_bootstrap}"
            if found is None:
                advice = "" if expected else " (a worker sets one up)"
                raise self._refusal(f"{kafka} has no installation under {prefix}{advice}")
            if expected not in (None, found.id):
                raise self._refusal(f"{self._directory} belongs to {remembered}, and {kafka} has {found.id} there")
        publisher = await (MaskingPublisher if settings.mask_email_addresses else Publisher).connect(settings)
        if has_moved or not expected:
            self._unsaved = Remembered(topic_prefix=prefix, installation=publisher.installation.id)
        return publisher

    def read(self) -> Remembered | None:
        """From the file each time, so that a running ingress follows `spool adopt`."""
        try:
            return self._unsaved or Remembered.model_validate_json((self._directory / FILE).read_bytes())
        except FileNotFoundError:
            return None
        except (OSError, ValidationError):
            raise NeedsOperatorError(
                f"{self._directory / FILE} is unreadable or of a later format: upgrade, or run {self._adopt_command}"
            ) from None

    def save(self) -> None:
        """Writes the binding if it has changed. On a full disk it stays in memory for the next call."""
        if unsaved := self._unsaved:
            try:
                self.write(unsaved)
            except OSError as error:
                self._log.warn(f"{self._directory / FILE} cannot be written: free or fix its disk", error=error)
            else:
                if self._unsaved is unsaved:
                    self._unsaved = None

    def write(self, remembered: Remembered) -> None:
        """Replaces the file in one step. Blocks, and raises OSError."""
        temporary = self._directory / f"{FILE}.new"
        with temporary.open("w") as file:
            print(remembered.model_dump_json(), file=file, flush=True)
            os.fsync(file.fileno())
        temporary.replace(self._directory / FILE)

    @property
    def _adopt_command(self) -> str:
        return f"`fiscalstream spool adopt --data-dir {self._directory}`"

    def _refusal(self, cause: str) -> NeedsOperatorError:
        return NeedsOperatorError(
            f"{cause}: check {PREFIX}TOPIC_PREFIX and {PREFIX}KAFKA_BOOTSTRAP, "
            f"and only if they are right run {self._adopt_command}"
        )
