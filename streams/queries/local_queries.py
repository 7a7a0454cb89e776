"""Answering for this worker's own partitions, and only while that is safe."""

import asyncio
import heapq
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from operator import itemgetter
from typing import Any

import zstandard

from fiscalstream.errors import NeedsOperatorError, TryAgainError
from fiscalstream.settings import MIB
from streams.queries import views
from streams.queries.scope import Scope
from streams.queries.views import scoped
from streams.queries.views.base import SKIPPED, Position, as_json
from streams.runtime.fatal import exit_on_error
from streams.runtime.membership import Membership
from streams.store import database
from streams.store.partition import PartitionStore
from streams.store.store import Store

_PAGE_BYTES = 2 * MIB
_MOST_SKIPPED = 5000  # rows that one page may look at in vain
_Views = Mapping[str, Callable[..., Any]]


class LocalQueries:
    """A view's arguments and its answer are plain JSON values, so that they can cross to another worker."""

    def __init__(self, membership: Membership, store: Store, lag: Callable[[], int]) -> None:
        self._membership, self._store, self._lag = membership, store, lag
        self.directory = store.directory
        self._threads = ThreadPoolExecutor(2, "view")

    async def answer(self, view: str, partitions: list[int], arguments: dict[str, Any]) -> Any:
        """Never older than the status topic: raises TryAgainError unless it holds all of the partitions.

        Only a store that is damaged or cannot be written ends the worker. No question can.
        """
        self._require(partitions)
        if view == "lag":
            return [self._lag()]
        stores = [self._store[partition] for partition in partitions]
        try:
            if view == "document":  # one row by its index: quicker here than on a thread
                return [as_json(document) for store in stores if (document := store.document(**arguments))]
            with exit_on_error(self.directory):
                for store in stores:
                    store.commit()
            return await asyncio.wrap_future(self._threads.submit(_run, view, stores, arguments))
        except (sqlite3.DatabaseError, zstandard.ZstdError) as error:
            if database.is_damage(error):
                with exit_on_error(self.directory):
                    raise
            self._require(partitions)  # a partition that has moved away meanwhile has no file here
            raise

    def _require(self, partitions: list[int]) -> None:
        if not self._membership.serves(partitions):
            raise TryAgainError(self._membership.why_unavailable())

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)


def _run(view: str, stores: list[PartitionStore], arguments: dict[str, Any]) -> Any:
    with ExitStack() as stack:
        connections = [stack.enter_context(store.reader()) for store in stores]
        if view in views.SETS:
            rows_of = _bound(view, views.SETS, scoped.SETS, **arguments)
            return [row for db in connections for row in rows_of(db)]
        entries_of = _bound(view, views.LISTS, scoped.LISTS, **arguments["of"])
        lists = [entries_of(db, arguments["after"]) for db in connections]
        for one in lists:
            stack.enter_context(closing(one))  # an open cursor would keep its connection on an old snapshot
        return _page(heapq.merge(*lists, key=itemgetter(0)), arguments["limit"])


def _bound(view: str, plain: _Views, narrowed: _Views, /, scope: Any = None, **of: Any) -> Callable[..., Any]:
    if scope is None:
        return partial(plain[view], **of)
    if view not in narrowed:
        raise NeedsOperatorError(f"the view {view} cannot be limited to issuers or an app: use a token that sees all")
    return partial(narrowed[view], Scope.of(**scope), **of)


def _page(found: Iterable[tuple[Position, Any]], limit: int) -> dict[str, Any]:
    """`reached` is the position up to which the page is complete, or None where it reaches the list's end."""
    entries: list[object] = []
    size, skipped, reached = 0, 0, None
    for position, item in found:
        if len(entries) == limit or size > _PAGE_BYTES or skipped == _MOST_SKIPPED:
            return {"entries": entries, "reached": reached}
        reached = position
        if item is SKIPPED:
            skipped += 1
        else:
            entries.append([position, item])
            size += len(item[0] if type(item) is list else item or "")
    return {"entries": entries, "reached": None}
