"""Finding a month's books in all partitions, and reading their entries in the order of their numbers."""

import re
from collections.abc import AsyncIterator
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

from fiscalstream.errors import BadRequestError
from fiscalstream.filters import MONTH, IssuerFilters
from fiscalstream.lifecycle.books import NO_NUMBER, BookId, Sighting
from streams.queries import issuers
from streams.queries.router import Views


class StoredBook(NamedTuple):
    id: BookId
    names: list[str]  # under which it is stored
    low: int  # the month's numbers lie between these two
    high: int
    has_voids: bool


async def stored_books(router: Views, month: str, wanted: IssuerFilters, after: str = "") -> AsyncIterator[StoredBook]:
    """The month's books.

    A series with no result may be a supplier's, so it is left out unless it was imported and its issuer is ours.
    """
    if not re.fullmatch(MONTH, month):
        raise BadRequestError("the month must be written as YYYY-MM, such as 2026-12")
    aliases = await issuers.aliases(router)
    found, ours = aliases.books_of(month), {(app, issuer) for app, issuer in await router.collect("own_issuers")}
    async for page in router.pages("books", [after], month=month, app=wanted.app, issuer=wanted.issuer_tax_id):
        found.update(name for (name,), _ in page)
    for name in sorted(found):
        book, names = BookId.named(name), aliases.names_of(name)
        if name > after and wanted.app in (None, book.app) and wanted.issuer_tax_id in (None, book.issuer):
            bounds = await router.collect("month_bounds", names=names, month=month)
            columns = ([n for n in column if n is not None] for column in zip(*bounds, strict=True))
            lows, highs, own, imported, has_voids = columns
            if any(own) or (any(imported + has_voids) and (book.app, book.issuer) in ours):
                yield StoredBook(book, names, min(lows, default=0), max(highs, default=NO_NUMBER), any(has_voids))


async def numbers_of(router: Views, book: StoredBook, view: str, **of: Any) -> AsyncIterator[list[list[Sighting]]]:
    """Pages of the book's entries, grouped by number. Only the group with no number may span pages."""
    unfinished: list[Sighting] = []
    async for page in router.pages(view, None, names=book.names, low=book.low, high=book.high, **of):
        found = unfinished + [Sighting._make((*position, more)) for position, more in page]
        numbers = [list(group) for _, group in groupby(found, attrgetter("number"))]
        unfinished = numbers.pop() if numbers[-1][0].number != NO_NUMBER else []  # it may go on in the next page
        yield numbers
    if unfinished:
        yield [unfinished]
