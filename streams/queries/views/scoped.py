"""Each view as a caller with a scope gets it. This is where a scope is applied, on the owner and before paging.

A view that is not in the tables at the end is refused to such a caller, so a new one shows nothing until it is added.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from sqlite3 import Connection
from typing import Any

import orjson

from fiscalstream.lifecycle.books import app_of
from fiscalstream.lifecycle.emails import Email
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.tffiscal.access_key import issuer_and_state_of_dps, issuer_in
from streams.queries.scope import Scope
from streams.queries.views import actions, attention, books, documents, events, feed, imports, keys
from streams.queries.views.base import SKIPPED, Entries, Position, as_json
from streams.store.database import LATEST_VERSION
from streams.store.row import document_in

ListView = Callable[..., Entries]
SetView = Callable[..., Iterable[Any]]
Wanted = dict[str, Any]


def _in_app(scope: Scope, filters: Wanted) -> Wanted | None:
    """None where the filters ask for another app."""
    if scope.app is None:
        return filters
    return filters | {"app": scope.app} if filters.get("app") in (None, scope.app) else None


def _narrowed(scope: Scope, filters: Wanted) -> Wanted | None:
    """The filters, limited to the scope. None if nothing could match both."""
    if scope.issuers is None:
        return _in_app(scope, filters)
    issuers = sorted(scope.issuers.intersection(filters.get("issuer_tax_id", scope.issuers)))
    return _in_app(scope, filters | {"issuer_tax_id": issuers}) if issuers else None


def _kept(entries: Entries, is_shown: Callable[[Position, Any], bool]) -> Entries:
    with closing(entries):
        for position, item in entries:
            yield position, item if item is SKIPPED or is_shown(position, item) else SKIPPED


def _documents(view: ListView, scope: Scope, db: Connection, after: Position | None, **of: Any) -> Entries:
    if (filters := _narrowed(scope, of["filters"])) is not None:
        found = view(db, after, **of | {"filters": filters})
        yield from _kept(found, lambda _, item: _has_one_key(item) or scope.has_document(orjson.loads(item)))


def _has_one_key(item: str) -> bool:
    """A quick check with no parsing. Such a document needs no further check of its scope. False proves nothing."""
    return item.count('"other_keys":') == item.count('"other_keys":[]')


def _history(scope: Scope, db: Connection, after: Position | None, subject: str) -> Entries:
    """The history, without the attempts that the same id made under an issuer outside the scope."""

    def shows(fact: Fact) -> bool:
        issuer = issuer_in(fact.key) or issuer_and_state_of_dps(fact.fields.get("dps_id"))[0]
        return issuer is None or scope.has_issuer(issuer)

    latest = db.execute(LATEST_VERSION, (subject,)).fetchone()
    if latest and scope.has_document(document_in(latest[1])):
        yield from events.history(db, after, subject, shows)


def _notices(scope: Scope, db: Connection, after: Position | None, filters: Wanted) -> Entries:
    if (wanted := _in_app(scope, filters)) is not None:
        yield from events.notices(db, after, wanted, scope.has_key)


def _dead_letters(scope: Scope, db: Connection, after: Position | None, **of: Any) -> Entries:
    if scope.issuers is None and (wanted := _in_app(scope, of)) is not None:
        yield from events.dead_letters(db, after, **wanted)


def _attention(view: Callable[..., Any], scope: Scope, db: Connection, *given: Any, filters: Wanted, **of: Any) -> Any:
    if (wanted := _narrowed(scope, filters)) is not None:
        hidden = [seq for seq, one in attention.hard_to_place(db, of["clashes"]) if not scope.has_document(one)]
        yield from view(db, *given, filters=wanted | {"hidden": hidden}, **of)


def _clashes(scope: Scope, db: Connection, voided: list[Any]) -> Iterable[Any]:
    """The rows never reach a caller: the attention views take them, and check each document against the scope."""
    return attention.clashes(db, [one for one in voided if scope.has_book(one[0])])


def _actions(view: Callable[..., Any], scope: Scope, *given: Any, **of: Any) -> Any:
    return view(*given, shows=scope.has_action, **of)


def _emails(scope: Scope, db: Connection, ids: list[str]) -> Iterator[str]:
    for found in events.emails(db, ids):
        yield as_json([one for one in orjson.loads(found) if scope.has(one[0], issuer_in(Email(*one).access_key))])


def _holds(scope: Scope, db: Connection, **of: Any) -> Iterable[Any]:
    return actions.holds(db, **of) if scope.issuers is None else ()


def _books(scope: Scope, db: Connection, after: Position | None, **of: Any) -> Entries:
    return _kept(books.books(db, after, **of), lambda position, _: scope.has_book(position[0]))


def _of_books(view: Callable[..., Any], scope: Scope, *given: Any, names: list[str], **of: Any) -> Any:
    return view(*given, names=list(filter(scope.has_book, names)), **of)


def _numbers(scope: Scope, db: Connection, after: Position | None, **of: Any) -> Entries:
    """A book in the scope shows all its keys, but a document's `other_keys` outside the scope are left out."""
    with closing(_of_books(books.numbers, scope, db, after, **of)) as found:
        for position, item in found:
            yield position, item and _without_others_keys(scope, item)


def _holders(scope: Scope, db: Connection, seqs: list[int]) -> Iterator[tuple[int, str]]:
    """The seqs come from books in the scope."""
    return ((seq, _without_others_keys(scope, item)) for seq, item in books.holders(db, seqs))


def _without_others_keys(scope: Scope, item: str) -> str:
    if scope.issuers is None or _has_one_key(item):
        return item
    document = orjson.loads(item)
    if scope.has_document(document):
        return item
    return as_json(
        document | {"other_keys": [one for one in document["other_keys"] if scope.has_key(one["access_key"])]}
    )


def _of_numbers(view: SetView, scope: Scope, db: Connection, wanted: Wanted) -> Iterable[Any]:
    return view(db, {book: numbers for book, numbers in wanted.items() if scope.has_book(book)})


def _has_book(scope: Scope, name: str, *_: object) -> bool:
    return scope.has_book(name)


def _rows_where(view: SetView, is_shown: Callable[..., bool], scope: Scope, db: Connection, **of: Any) -> Iterator[Any]:
    return (row for row in view(db, **of) if is_shown(scope, *row))


def _has_company(scope: Scope, company: str, *_: object) -> bool:
    return scope.has(app_of(company), company)


def _key_statuses(scope: Scope, db: Connection, **of: Any) -> Iterable[Any]:
    wanted = _in_app(scope, of)
    return keys.key_statuses(db, **wanted) if wanted and scope.has_key(of["key"]) else ()


def _known_keys(scope: Scope, db: Connection, wanted: list[str], app: str | None) -> Iterable[Any]:
    of = _in_app(scope, {"wanted": list(filter(scope.has_key, wanted)), "app": app})
    return keys.known_keys(db, **of) if of and of["wanted"] else ()


def _totals(scope: Scope, db: Connection, first_hour: int) -> list[dict[str, Any]]:
    if scope.issuers is None:
        return feed.totals(db, first_hour, scope.app)
    return feed.totals_of_issuers(db, scope.app, sorted(scope.issuers))


# Each takes the scope, and then what the view of that name takes.
LISTS: dict[str, ListView] = {
    "documents": partial(_documents, documents.documents),
    "documents_updated": partial(_documents, documents.documents_updated),
    "history": _history,
    "notices": _notices,
    "dead_letters": _dead_letters,
    "attention": partial(_attention, attention.attention),
    "actions": partial(_actions, actions.actions),
    "books": _books,
    "numbers": _numbers,
    "numbers_with_contents": partial(_of_books, books.numbers_with_contents),
}
SETS: dict[str, SetView] = {
    "actions_by": partial(_actions, actions.actions_by),
    "attention_counts": partial(_attention, attention.attention_counts),
    "batches": partial(_rows_where, imports.batches, lambda scope, app, *_: scope.has(app, None)),
    "block_ahead": partial(_of_books, books.block_ahead),
    "books_of": partial(_rows_where, books.books_of, _has_book),
    "books_without_issuer": partial(_rows_where, books.books_without_issuer, _has_book),
    "clashes": _clashes,
    "companies_of": partial(_rows_where, books.companies_of, _has_company),
    "emails": _emails,
    "failed_emails": partial(_attention, attention.failed_emails),
    "holders": _holders,
    "holds": _holds,
    "issuer_names": partial(_rows_where, books.issuer_names, lambda scope, app, issuer, *_: scope.has(app, issuer)),
    "issuers_of": partial(_rows_where, books.issuers_of, _has_company),
    "key_statuses": _key_statuses,
    "known_keys": _known_keys,
    "month_bounds": partial(_of_books, books.month_bounds),
    "number_before": partial(_of_books, books.number_before),
    "number_blocks": partial(_of_books, books.number_blocks),
    "number_bounds": partial(_of_books, books.number_bounds),
    "number_uses": partial(_of_numbers, books.number_uses),
    "own_issuers": partial(_rows_where, imports.own_issuers, Scope.has),
    "recorded_voids": partial(_rows_where, actions.recorded_voids, _has_book),
    "rejections": partial(_attention, attention.rejections),
    "totals": _totals,
    "voided_ranges": partial(_of_numbers, actions.voided_ranges),
    "voids": partial(_of_books, imports.voids),
}
