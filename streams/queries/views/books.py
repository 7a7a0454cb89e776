"""Views of the books and their numbers.

A book is passed as a list of names, since its documents with no access key are stored under another name.
"""

import heapq
from collections.abc import Iterable, Iterator
from itertools import product
from sqlite3 import Connection

from fiscalstream import subjects
from fiscalstream.lifecycle import blocks
from fiscalstream.lifecycle.books import IMPORTED, NO_NUMBER, TEST, UNUSED, BookId
from fiscalstream.times import to_millis
from streams.queries.views.base import Entries, Position, as_json
from streams.queries.views.imports import STANDS
from streams.store.book_index import CONTENTS, entries_in, summed_up
from streams.store.row import document_as_json, document_in

_EACH = "(SELECT value FROM json_each(?))"
_IS_REAL = f"standing != '{TEST}'"
_NUMBERS_ABOVE = f"SELECT number FROM numbers WHERE book = ? AND number > ? AND {_IS_REAL}"
_ROW = "(SELECT value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq = n.seq)"


def books(db: Connection, after: Position | None, month: str, app: str | None, issuer: str | None) -> Entries:
    """The books that have an entry or a void in the month, except those with no issuer."""
    query = """
        SELECT book FROM books WHERE month = ?1 AND book > ?2
        UNION SELECT book FROM voids WHERE month = ?1 AND book > ?2 ORDER BY book"""
    for (name,) in db.execute(query, (month, after[0] if after else "")):
        book = BookId.named(name)
        if book.company_id is None and app in (None, book.app) and issuer in (None, book.issuer):
            yield [name], None


def books_of(db: Connection, app: str, issuer: str) -> Iterable[tuple[str]]:
    """The issuer's books of any month. The query is a prefix range: '0' is the character after '/'."""
    query = "SELECT DISTINCT book FROM books WHERE book > ?1 || '/' AND book < ?1 || '0'"
    return db.execute(query, (subjects.join(app, issuer),))


def issuer_names(db: Connection) -> Iterable[tuple[str, str, str, str]]:
    return db.execute("SELECT app, issuer, at, name FROM issuer_names")


def books_without_issuer(db: Connection) -> Iterable[tuple[str, str]]:
    """One row for each such book and each month in which it has an entry."""
    found = db.execute("SELECT book, month FROM books WHERE instr(book, '/?')")
    return [(name, month) for name, month in found if BookId.named(name).company_id]


def companies_of(db: Connection, issuer: str) -> Iterable[tuple[str]]:
    return db.execute("SELECT company FROM issuers WHERE issuer = ?", (issuer,))


def companies_of_any(db: Connection, issuers: list[str]) -> Iterable[tuple[str]]:
    return db.execute(f"SELECT DISTINCT company FROM issuers WHERE issuer IN {_EACH}", (as_json(issuers),))


def issuers_of(db: Connection, companies: list[str]) -> Iterable[tuple[str, str, str]]:
    return db.execute(f"SELECT company, issuer, state FROM issuers WHERE company IN {_EACH}", (as_json(companies),))


def month_bounds(db: Connection, names: list[str], month: str) -> Iterable[tuple[int | None, ...]]:
    """One row: the month's lowest number, its highest, and three flags about the whole book.

    The flags say whether the book has a result, an imported note and a voided range, in any month.
    """
    bounds = "min(CASE month WHEN ?1 THEN low END), max(CASE month WHEN ?1 THEN high END), max(own)"
    of_book = "WHERE book IN (SELECT value FROM json_each(?2))"
    imported = f"EXISTS (SELECT 1 FROM numbers INDEXED BY numbers_imported {of_book} AND key_only = {IMPORTED})"
    voided = f"EXISTS (SELECT 1 FROM voids one {of_book} AND {STANDS})"
    return db.execute(f"SELECT {bounds}, {imported}, {voided} FROM books {of_book}", (month, as_json(names)))


def number_bounds(db: Connection, names: list[str]) -> Iterator[int]:
    """The lowest and the highest number of any month."""
    for name, direction in product(names, ("ASC", "DESC")):
        query = f"{_NUMBERS_ABOVE} ORDER BY number {direction} LIMIT 1"
        yield from (found for (found,) in db.execute(query, (name, NO_NUMBER)))


def number_before(db: Connection, names: list[str], number: int) -> Iterator[int]:
    query = f"{_NUMBERS_ABOVE} AND number < ? ORDER BY number DESC LIMIT 1"
    return (found for name in names for (found,) in db.execute(query, (name, NO_NUMBER, number)))


def numbers(
    db: Connection, after: Position | None, names: list[str], low: int, high: int, documents_of: str | None
) -> Entries:
    """The entries of every month from `low` to `high`. Those of the month `documents_of` come with their documents."""
    for position, value in _numbers(db, after, names, low, high, f"CASE month WHEN ?1 THEN {_ROW} END", documents_of):
        yield position, value and document_as_json(value)


def numbers_with_contents(
    db: Connection, after: Position | None, names: list[str], low: int, high: int, only: list[int] | None = None
) -> Entries:
    """Like `numbers`, but an entry whose XML is held comes with its total and direction. `only` limits the numbers."""
    if only is None:
        return _numbers(db, after, names, low, high, CONTENTS, None)
    return _numbers(db, after, names, low, high, CONTENTS, as_json(only), is_listed=True)


def _numbers(
    db: Connection,
    after: Position | None,
    names: list[str],
    low: int,
    high: int,
    item: str,
    argument: str | None,
    *,
    is_listed: bool = False,
) -> Entries:
    """With `is_listed`, `argument` is a JSON array of the numbers wanted.

    The `+` then keeps SQLite from scanning a range of the index.
    """
    listed, number = ("number IN (SELECT value FROM json_each(?1))", "+number") if is_listed else ("1", "number")
    query = f"""
        SELECT number, key, seq, month, standing, key_only, {item} FROM numbers n
        WHERE book = ?2 AND ({number}, key, seq, month, standing) > (?3, ?4, ?5, ?6, ?7) AND {number} <= ?8
        AND {listed} AND {_IS_REAL} ORDER BY number, key, seq, month, standing"""
    start = after[:5] if after else (low, "", 0, "", "")
    found = [db.execute(query, (argument, name, *start, high)) for name in names]
    for *position, value in found[0] if len(found) == 1 else heapq.merge(*found, key=lambda entry: entry[:5]):
        yield position, value


def block_ahead(db: Connection, names: list[str], first: int, most: int) -> Iterator[int]:
    """The index of the book's `most`-th stored block from `first` on, if there are so many. It bounds one request."""
    query = "SELECT block FROM number_blocks WHERE book = ? AND block >= ? ORDER BY block LIMIT 1 OFFSET ?"
    return (found for name in names for (found,) in db.execute(query, (name, first, most - 1)))


def number_blocks(
    db: Connection, names: list[str], first: int, last: int, apart: list[int]
) -> Iterator[tuple[int, str | Position]]:
    """Rows of a block's index and either its summary or one entry of a number in `apart`, all from one snapshot."""
    query = "SELECT block, summary FROM number_blocks WHERE book = ? AND block BETWEEN ? AND ?"
    for name in names:
        for block, summary in db.execute(query, (name, first, last)):
            yield block, summary or summed_up(block, entries_in(db, name, block)).as_json()
    for position, more in numbers_with_contents(db, None, names, min(apart), max(apart), apart) if apart else ():
        yield position[0] // blocks.SIZE, [*position, more]


def holders(db: Connection, seqs: list[int]) -> Iterator[tuple[int, str]]:
    """The documents that have these seqs, each after its seq."""
    query = f"SELECT d.seq, value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq IN {_EACH}"
    return ((seq, document_as_json(value)) for seq, value in db.execute(query, (as_json(seqs),)))


def number_uses(db: Connection, wanted: dict[str, dict[str, list[int]]]) -> Iterator[tuple[str, int, str, int | None]]:
    """Finds which of the wanted numbers are used. `wanted` has them by book and block.

    Each row is a book, a number, the standing of the key that used it, and when that key was authorized or else issued.
    """
    of_blocks = "SELECT key, used FROM json_each(?2) CROSS JOIN number_blocks ON book = ?1 AND block = value"
    query = f"""
        SELECT number, standing, {_ROW}, n.key FROM numbers n
        WHERE book = ? AND number IN {_EACH} AND NOT key_only AND standing NOT IN {UNUSED} AND {_IS_REAL}"""
    for book, by_block in wanted.items():
        asked = list(by_block.values())
        maybe_used = [
            number
            for at, used in db.execute(of_blocks, (book, f"[{','.join(by_block)}]"))
            for number in asked[at]
            if used is None or used[number % blocks.SIZE >> 3] >> (number & 7) & 1
        ]
        for number, standing, value, key in db.execute(query, (book, as_json(maybe_used))):
            document = document_in(value)
            holder = next((other for other in document["other_keys"] if other["access_key"] == key), document)
            at = holder["authorized_at"] or holder["issued_at"]
            yield book, number, standing, at and to_millis(at)
