"""The numbers of each book, which is one issuer's series of one kind."""

import heapq
from itertools import groupby

from streams.table.row import document_in
from streams.views.local.share import Entries, Position, Share, as_json


def books(share: Share, after: Position | None, month: str, app: str | None, issuer: str | None) -> Entries:
    """The books that a month touches. What the store knows of a book stays true, whoever owns it now."""
    query = "SELECT DISTINCT book FROM books WHERE month = ? AND book > ? ORDER BY book"
    for (book,) in share.db.execute(query, (month, after[0] if after else "")):
        of_app, of_issuer, _ = book.split("/", 2)
        if app in (None, of_app) and issuer in (None, of_issuer):
            yield [book], None


def numbers(share: Share, after: Position | None, book: str, month: str, with_documents: bool) -> Entries:
    """A book's keys of one month, once for each document that holds them. The position ends in the key's status."""
    item = "(SELECT value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq = n.seq)"
    query = f"""
        SELECT number, key, key_only, seq, status, {item if with_documents else "NULL"} FROM numbers n
        WHERE book = ? AND month = ? AND (number, key, key_only, seq) > (?, ?, ?, ?) AND {share.owns("seq")}
        ORDER BY number, key, key_only, seq"""
    for *position, value in share.db.execute(query, (book, month, *(after[:4] if after else (-1, "", 0, 0)))):
        yield position, value and as_json(document_in(value))


def used_numbers(share: Share, after: Position | None, book: str, low: int, high: int) -> Entries:
    """The distinct numbers from `low` to `high` that a key of any month used."""
    query = f"""
        SELECT number FROM numbers WHERE book = ? AND month = ? AND number BETWEEN ? AND ? AND {share.owns("seq")}
        ORDER BY number"""
    low = after[0] + 1 if after else low
    months = (share.db.execute(query, (book, month, low, high)) for month in _months(share, book))
    for (number,), _ in groupby(heapq.merge(*months)):
        yield [number], None


def is_own_book(share: Share, book: str) -> bool:
    return share.db.execute("SELECT 1 FROM books WHERE book = ? AND own", (book,)).fetchone() is not None


def number_before(share: Share, book: str, month: str, at_most: int) -> int | None:
    """The highest number used in an earlier month. A stray one above `at_most` would hide every gap."""
    query = f"""
        SELECT number FROM numbers WHERE book = ? AND month = ? AND number <= ? AND {share.owns("seq")}
        ORDER BY number DESC LIMIT 1"""
    earlier = (other for other in _months(share, book) if "" < other < month)
    return max((n for other in earlier for (n,) in share.db.execute(query, (book, other, at_most))), default=None)


def _months(share: Share, book: str) -> list[str]:
    return [month for (month,) in share.db.execute("SELECT DISTINCT month FROM books WHERE book = ?", (book,))]
