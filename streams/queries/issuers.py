"""A document that names no issuer counts under the one issuer known for its company, if there is just one."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection

from fiscalstream.lifecycle.books import BookId
from streams.queries.router import Views
from streams.queries.scope import Scope


async def companies_under(router: Views, issuer: str) -> list[str]:
    """The companies whose only known issuer is this one, as `books.stand_in_for` names them."""
    companies = {company for (company,) in await router.collect("companies_of", issuer=issuer)}
    return sorted(await _sole_issuers(router, companies))


async def with_companies(router: Views, scope: Scope) -> Scope:
    """The scope, and the companies that count under its issuers."""
    if not scope.issuers:
        return scope
    companies = {company for (company,) in await router.collect("companies_of_any", issuers=sorted(scope.issuers))}
    return Scope(scope.app, scope.issuers.union(await _sole_issuers(router, companies)))


class SoleIssuers:
    """A cache that the readers of the change feed share, so that one change costs one query for all of them."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, str | None]] = {}  # by company: when it was asked, and the answer
        self._lock = asyncio.Lock()

    async def of(self, router: Views, company: str, since: float) -> str | None:
        """The company's only issuer, from a query made at the monotonic time `since` or later."""
        async with self._lock:
            if company not in self._known or self._known[company][0] < since:
                asked_at, found = time.monotonic(), await _sole_issuers(router, {company})
                self._known[company] = asked_at, found[company][0] if found else None
        return self._known[company][1]


class Aliases:
    """The books that are stored with no issuer, and the book that each counts in."""

    def __init__(self, stored: Collection[tuple[str, str]], sole_issuers: dict[str, tuple[str, str]]) -> None:
        self._stored = stored
        self._targets: dict[str, str] = {}
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        for name, _ in stored:
            book = BookId.named(name)
            issuer, state = sole_issuers.get(book.issuer, (book.issuer, book.state))
            self._targets[name] = target = book._replace(issuer=issuer, state=state).name
            self._names[target].add(name)

    def names_of(self, name: str) -> list[str]:
        """All names under which this book's numbers are stored. For an alias, those of the book that it counts in."""
        target = self._targets.get(name, name)
        return sorted({target, *self._names.get(target, ())})

    def books_of(self, month: str) -> set[str]:
        """The books in which the month's documents with no issuer count."""
        return {self._targets[name] for name, touched in self._stored if touched == month}


async def aliases(router: Views) -> Aliases:
    stored = {(name, month) for name, month in await router.collect("books_without_issuer")}
    return Aliases(stored, await _sole_issuers(router, {BookId.named(name).issuer for name, _ in stored}))


async def _sole_issuers(router: Views, companies: set[str]) -> dict[str, tuple[str, str]]:
    """For each company with just one issuer: that issuer, and its state if there is just one."""
    known: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for company, issuer, state in await router.collect("issuers_of", companies=list(companies)) if companies else ():
        known[company].add((issuer, state))
    sole = {company: pairs for company, pairs in known.items() if len({issuer for issuer, _ in pairs}) == 1}
    return {company: (min(pairs)[0], min(pairs)[1] if len(pairs) == 1 else "") for company, pairs in sole.items()}
