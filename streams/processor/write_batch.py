"""The table as one batch sees it: the store, and on top the rows that the broker has yet to confirm."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain

from fiscalstream.settings import MIB
from streams.processor.inputs import InputRecord
from streams.processor.key_state import KeyState, StateCache
from streams.store.row import Row
from streams.store.store import Store

_FULL = 8 * MIB
_BYTES_PER_LOADED_ROW = 256


class WriteBatch:
    def __init__(self, store: Store, cache: StateCache, records: Iterable[InputRecord]) -> None:
        """`records` are all that it may be asked about."""
        self.store = store
        self.rows: defaultdict[int, list[Row]] = defaultdict(list)  # by partition
        self.states: dict[str, KeyState] = {}
        self.size = 0  # roughly, in bytes
        self._cache = cache
        self._discarded: set[str] = set()
        keys = defaultdict(list)
        for record in records:
            keys[record.partition].append(record.key)
        self._stored = set().union(*(store[partition].known(some) for partition, some in keys.items()))
        self._marks: dict[tuple[int, str], int] = {}
        self.has_marks = any(store[partition].has_marks for partition in keys)  # if not, none need be looked up

    @property
    def is_full(self) -> bool:
        return self.size > _FULL

    def load(self, records: Iterable[InputRecord]) -> None:
        """Loads their states ahead of need, but leaves room for rows."""
        for record in records:
            if self.size > _FULL // 2:
                return
            self.state(record)

    def state(self, record: InputRecord) -> KeyState:
        state = self.states.get(record.key)
        if state is None:
            state = self.states[record.key] = self._cache.take(record.key) or self._load(record)
            self.size += state.size * _BYTES_PER_LOADED_ROW
        return state

    def mark(self, partition: int, name: str) -> int | None:
        """The time of the partition's mark of this name, if it has one."""
        return self._marks.get((partition, name)) or self.store[partition].mark(name)

    def set_mark(self, partition: int, name: str, at: int) -> None:
        self._marks[partition, name], self.has_marks = at, True

    def discard_state(self, record: InputRecord) -> None:
        """Drops a state that has taken in a row which will not be written. It is folded again when next needed."""
        self.states.pop(record.key, None)
        self._discarded.add(record.key)

    def _load(self, record: InputRecord) -> KeyState:
        key = record.key
        stored = self.store[record.partition].rows(key) if key in self._stored else ()
        if key not in self._discarded:
            return KeyState(key, stored)
        unconfirmed = (row for row in self.rows.get(record.partition, ()) if row.subject == key)
        return KeyState(key, chain(stored, unconfirmed))
