"""The table as one batch sees it: the store, and on top the rows that the batch has yet to confirm."""

from collections import defaultdict
from itertools import chain

from fiscalstream.settings import MIB
from streams.agent.arrival import Arrival
from streams.agent.subject import LargeSubjects, Subject
from streams.table.row import Row
from streams.table.store import Store

_FULL = 8 * MIB
_BYTES_PER_LOADED_ROW = 256
_OF_DEAD_LETTERS = ("dead", "resolved")


class Draft:
    def __init__(self, store: Store, large: LargeSubjects, keys: list[str]) -> None:
        """`keys` are those of all the arrivals that it may be asked about."""
        self.store = store
        self.rows: defaultdict[int, list[Row]] = defaultdict(list)  # by partition
        self.subjects: dict[str, Subject] = {}
        self.size = 0  # roughly, in bytes
        self._large = large
        self._stored = store.known(keys)
        self._dead_letters: dict[tuple[str, str], str] = {}
        self._forgotten: set[str] = set()

    @property
    def is_full(self) -> bool:
        return self.size > _FULL

    def add(self, partition: int, row: Row) -> None:
        self.rows[partition].append(row)
        if row.type in _OF_DEAD_LETTERS:
            self._dead_letters[row.subject, row.name] = row.type

    def subject(self, at: Arrival) -> Subject:
        subject = self.subjects.get(at.key)
        if subject is None:
            subject = self.subjects[at.key] = self._large.take(at.key) or self._load(at)
            self.size += subject.size * _BYTES_PER_LOADED_ROW
        return subject

    def forget(self, at: Arrival) -> None:
        """For a subject that has taken in a fact which gets no row. It will be folded again."""
        self.subjects.pop(at.key, None)
        self._forgotten.add(at.key)

    def dead_letter(self, at: Arrival) -> str | None:
        """`dead` or `resolved`, if this body has ever died under this key."""
        if not self._dead_letters and at.key not in self._stored:
            return None
        name = at.delivery.body_hash()
        return self._dead_letters.get((at.key, name)) or self.store.dead_letter(at.key, name)

    def _load(self, at: Arrival) -> Subject:
        stored = self.store.rows(at.key) if at.key in self._stored else ()
        if at.key not in self._forgotten:
            return Subject(at.key, stored)
        mine = (row for row in self.rows.get(at.partition, ()) if row.subject == at.key)
        return Subject(at.key, chain(stored, (row for row in mine if row.type not in _OF_DEAD_LETTERS)))
