"""What the agent needs to know of one subject, gathered from its rows."""

from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress

from fiscalstream import limits, subjects
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.fold import DocumentFold, KeyFold
from fiscalstream.vendor.reader import read_fact
from fiscalstream.vendor.routing import locate
from fiscalstream.vendor.values import UnreadableError
from streams.table.row import Row, RowType

_WORTH_KEEPING = 8  # rows. A smaller subject is folded again faster than it would be missed.
_KEPT_ROWS = limits.EVENTS_PER_DOCUMENT * 3 // 2


class Subject:
    __slots__ = ("claimants", "fold", "last", "seen", "size")

    def __init__(self, name: str, rows: Iterable[Row] = ()) -> None:
        self.seen: dict[tuple[RowType, str], str | None] = {}  # each row, and what its fact claims
        self.claimants: list[tuple[int, str]] = []  # of an access key, each after its row's offset
        self.last: State | None = None  # as last published, whatever today's rules would make of it
        self.size = 0  # in rows, of which a large one counts as several
        self.fold: DocumentFold | KeyFold | None = None
        parts = subjects.split(name)
        if len(parts) == 4:
            self.fold = DocumentFold(name, *parts)
        elif len(parts) == 3:
            self.fold = KeyFold(parts[0], parts[2])
        published = None
        for row in rows:
            fact = _fact_in(row)
            if fact and self.fold:
                self.fold.add(fact)
            self.note(row, fact)
            published = row if row.record else published
        self.last = published.document() if published else None

    def note(self, row: Row, fact: Fact | None) -> None:
        """Records that the row exists. Its fact is in the fold already."""
        self.seen[row.type, row.name] = fact.claim if fact else None
        self.size += 1 + len(row.delivery.body) // 4096
        if row.type == "claim":
            self.claimants.append((row.offset, row.name))


def _fact_in(row: Row) -> Fact | None:
    if row.type in ("event", "taken"):
        with suppress(UnreadableError):  # an earlier release could read it, and this one does not
            address = locate(row.delivery)
            return None if address.becomes == "notice" else read_fact(row.delivery, address)
    return None


class LargeSubjects:
    """Keeps the most recently used large subjects between batches, so that an event costs them no more."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, Subject] = OrderedDict()
        self._size = 0

    def take(self, name: str) -> Subject | None:
        """Removes the subject, so that one changed by a batch that is then given up is never seen again."""
        subject = self._kept.pop(name, None)
        self._size -= subject.size if subject else 0
        return subject

    def keep(self, confirmed: dict[str, Subject]) -> None:
        for name, subject in confirmed.items():
            if subject.size >= _WORTH_KEEPING:
                self._kept[name] = subject
                self._size += subject.size
        while self._size > _KEPT_ROWS and len(self._kept) > 1:
            self.take(next(iter(self._kept)))
