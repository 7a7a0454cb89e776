"""Answering for this worker's own partitions, and only while that is safe."""

import asyncio
import sqlite3
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import orjson
import zstandard

from fiscalstream.errors import TryAgainError
from fiscalstream.settings import MIB
from streams.fatal import exit_on_error
from streams.membership import Membership, Phase
from streams.table import database
from streams.table.store import Store
from streams.views import local

_PAGE_BYTES = 2 * MIB


class Owner:
    """A view's arguments and its answer are plain JSON values, so that they can cross to another worker."""

    def __init__(self, membership: Membership, store: Store, lag: Callable[[], int]) -> None:
        self._membership, self._store, self._lag = membership, store, lag
        self.directory = store.directory
        self._threads = ThreadPoolExecutor(2, "view")
        self._per_thread = threading.local()

    async def answer(self, view: str, partitions: list[int], arguments: dict[str, Any]) -> Any:
        """Never older than the status topic: raises TryAgainError unless it holds all of the partitions."""
        membership, store = self._membership, self._store
        if not membership.is_serving or not membership.partitions.issuperset(partitions):
            raise TryAgainError(unavailable(membership))
        if view == "lag":
            return self._lag()
        with exit_on_error(store.directory):
            if view == "document":  # one row by its index: quicker here than the way to a thread
                document = store.document(arguments["subject"])
                return document and orjson.dumps(document).decode()
            store.commit()
        try:
            return await asyncio.wrap_future(self._threads.submit(self._query, view, partitions, arguments))
        except (sqlite3.DatabaseError, zstandard.ZstdError) as error:
            if database.is_damage(error):
                with exit_on_error(store.directory):
                    raise
            raise

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _query(self, view: str, partitions: list[int], arguments: dict[str, Any]) -> Any:
        if not hasattr(self._per_thread, "db"):
            self._per_thread.db = database.open_for_reading(self._store.directory)
        share = local.Share(self._per_thread.db, partitions)
        if view in local.SUMMARIES:
            return local.SUMMARIES[view](share, **arguments)
        limit = arguments["limit"]
        entries: list[object] = []
        size = 0
        for position, item in local.LISTS[view](share, arguments["after"], **arguments["of"]):
            if len(entries) == limit or size > _PAGE_BYTES:
                return {"entries": entries, "more": True}
            entries.append([position, item])
            size += len(item or "")
        return {"entries": entries, "more": False}


def unavailable(membership: Membership) -> str:
    if membership.phase in (Phase.RESTORING, Phase.OPENING):
        return "a worker is restoring its table from the changelog"
    return "partitions are moving between workers" if membership.is_in_touch else "a worker is waiting for Kafka"
