"""The month's books: per issuer and series, which numbers were used and which were not."""

import re
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

import orjson

from fiscalstream.errors import BadRequestError
from fiscalstream.lifecycle.fields import BLANK, State
from fiscalstream.models import STATUSES
from fiscalstream.vendor import access_key
from streams.table.entries import parts_of_book
from streams.views import cursors
from streams.views.cluster import Cluster
from streams.views.filters import MONTH, BookFilters, IssuerFilters
from streams.views.local import Position
from streams.views.queries import Listing

_NAMES = ("subject", "app", "kind", "company_id", "id", "version", "updated_at")


class _Key(NamedTuple):
    number: int
    key: str
    status: str
    document: str  # JSON, where it was asked for


async def summaries(cluster: Cluster, month: str, wanted: BookFilters) -> Listing:
    """Items in the shape of `fiscalstream.models.Book`."""
    items: list[str] = []
    last = ""
    async for book in _own_books(cluster, month, wanted, cursors.read("books", wanted.cursor, str)):
        if len(items) == wanted.limit:
            return Listing(items, cursors.write("books", [last]))
        if summary := await _summary(cluster, book, month):
            items.append(orjson.dumps(summary).decode())
        last = book
    return Listing(items, None)


async def rows(cluster: Cluster, month: str, wanted: IssuerFilters) -> AsyncIterator[list[State]]:
    """One document for each access key that used up a number, in the order of the books, a page at a time.

    For one of a document's `other_keys` it holds the document's names and what is known of that key.
    """
    async for book in _own_books(cluster, month, wanted, None):
        async for page in _keys(cluster, book, month, with_documents=True):
            yield [_about_key(orjson.loads(key.document), key.key) for key in page]


async def _own_books(cluster: Cluster, month: str, wanted: IssuerFilters, after: Position | None) -> AsyncIterator[str]:
    """A series that only key-only documents tell of may be a supplier's."""
    if not re.fullmatch(MONTH, month):
        raise BadRequestError("the month must be written as YYYY-MM, such as 2026-12")
    async for page in cluster.pages("books", after, month=month, app=wanted.app, issuer=wanted.issuer_tax_id):
        for book in dict.fromkeys(position[0] for position, _ in page):
            if any(await cluster.ask("is_own_book", book=book)):
                yield book


async def _keys(cluster: Cluster, book: str, month: str, *, with_documents: bool) -> AsyncIterator[list[_Key]]:
    """Each key once, although two documents may hold it and a key-only one may not have merged."""
    keys: list[_Key] = []
    async for page in cluster.pages("numbers", book=book, month=month, with_documents=with_documents):
        for (number, key, key_only, _, status), document in page:
            if not keys or keys[-1].key != key:
                keys.append(_Key(number, key, status, document))
            # Key-only documents come last. Of the others, one that saw the key canceled knows more.
            elif not key_only and STATUSES.index(status) > STATUSES.index(keys[-1].status):
                keys[-1] = _Key(number, key, status, document)
        if len(keys) > 1:  # the last may go on in the next page
            yield keys[:-1]
            keys = keys[-1:]
    if keys:
        yield keys


async def _summary(cluster: Cluster, book: str, month: str) -> dict[str, Any] | None:
    counts: Counter[str] = Counter()
    first = last = None
    async for page in _keys(cluster, book, month, with_documents=False):
        counts.update(key.status for key in page)
        first, last = page[0].number if first is None else first, page[-1].number
    if first is None or last is None:
        return None
    app, issuer, kind, series = parts_of_book(book)
    # A municipality numbers NFS-e, so a hole says nothing of the issuer.
    gaps = [] if kind == "nfse" else await _gaps(cluster, book, month, first, last)
    names = {"app": app, "issuer_tax_id": issuer, "kind": kind, "series": series}
    return names | {"first": first, "last": last, "counts": dict(sorted(counts.items())), "gaps": gaps}


async def _gaps(cluster: Cluster, book: str, month: str, first: int, last: int) -> list[tuple[int, int]]:
    """Walks the numbers that were used, never those that were not."""
    before = await cluster.ask("number_before", book=book, month=month, at_most=last)
    previous = max((number for number in before if number is not None), default=first)
    gaps = []
    async for page in cluster.pages("used_numbers", book=book, low=previous, high=last):
        for (number,), _ in page:
            if number > previous + 1:
                gaps.append((previous + 1, number - 1))
            previous = number
    return gaps


def _about_key(document: State, key: str) -> State:
    if document["access_key"] == key:
        return document
    (other,) = (other for other in document["other_keys"] if other["access_key"] == key)
    issuer, month = access_key.issuer_and_month(key)
    names = {name: document[name] for name in _NAMES}
    return {**BLANK, **names, **other, "issuer_tax_id": issuer, "month": month or document["month"]}
