"""What the processor decides for one input."""

from dataclasses import dataclass

from fiscalstream.kafka.records import Hop
from streams.store.row import Row


@dataclass(slots=True)
class Write:
    """A new row, which the key's state has taken in already. What is sent follows from the row."""

    row: Row


@dataclass(slots=True)
class Forward:
    """No row: the delivery goes on to another key."""

    key: str
    hop: Hop


@dataclass(slots=True)
class Duplicate:
    """The event has taken effect before."""


@dataclass(slots=True)
class Ignore:
    """It would change nothing, as with the repeat of a dead letter."""


Outcome = Write | Forward | Duplicate | Ignore
