"""Our SQLite store, behind Faust's table and store interfaces."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import faust
from faust.stores.base import Store as FaustStore
from faust.types import TP

from streams.store.store import Store


class RowStore(FaustStore):
    """What Faust's recovery needs of a store. Rows are written by the pipeline and read by subject.

    Fault: `table[key] = value` stores a row before the broker has it, only logs a failed send, and lets a
    late acknowledgement move the stored offset past rows that were never seen. So the mapping methods raise.
    """

    store: Store

    def persisted_offset(self, tp: TP) -> int:
        return self.store[tp.partition].progress.end - 1

    def apply_changelog_batch(self, batch: Iterable[Any], to_key: object, to_value: object) -> None:
        """Takes partitions, each with aiokafka's records of it."""
        for tp, records in batch:
            self.store[tp.partition].restore([(record.offset, record.value) for record in records])
        self.store.commit_if_large()

    def _shut(self, *_: object) -> NoReturn:
        raise TypeError("the table of rows is not a mapping: use streams.store.store.Store")

    __getitem__ = __setitem__ = __delitem__ = __len__ = reset_state = backup_partition = restore_backup = _shut

    def __iter__(self) -> Iterator[bytes]:
        self._shut()

    def __bool__(self) -> bool:
        return True


class RowTable(faust.Table):
    def _new_store(self) -> RowStore:
        data = RowStore("sqlite://", self.app, self, loop=self.loop)
        data.store = self.app.pipeline.store
        return data

    def __bool__(self) -> bool:
        return True
