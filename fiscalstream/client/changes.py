"""Following every change over HTTP."""

import math
from collections import deque
from collections.abc import Mapping
from typing import Any, Self

import orjson

from fiscalstream.client.api import Api
from fiscalstream.client.events import data_of
from fiscalstream.models import Change, Record, StatusEvent


class _Page(Record):
    items: list[dict[str, Any]]
    next: str


class Changes:
    """An async iterator that never ends by itself. A step that is cancelled, as by a timeout, loses nothing."""

    def __init__(self, api: Api, cursor: str | None, query: Mapping[str, object]) -> None:
        self._api, self._query = api, query
        self._page_start = self._page_end = cursor
        self._left: deque[Change] = deque()

    @property
    def cursor(self) -> str | None:
        """Where to resume once the latest change given has been handled. Never None after the first change.

        It moves a page at a time, so resuming can repeat the changes of one page, and never skips any.
        """
        return self._page_start if self._left else self._page_end

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        while not self._left:
            await self._fetch_page()
        return self._left.popleft()

    async def _fetch_page(self) -> None:
        query, wait = {**self._query, "cursor": self._page_end}, math.inf
        if self._page_end is None:
            # Get a cursor at once. A long poll from "latest" would, if it broke, start again from a later place.
            query, wait = query | {"limit": 1}, 0
        if page := await self._api.long_poll(_Page, "changes", query, lambda: wait):
            read = [data_of(StatusEvent, orjson.dumps(one), f"the change {one.get('id')}") for one in page.items]
            self._left.extend(change for change in read if change is not None)
            self._page_start, self._page_end = self._page_end, page.next
