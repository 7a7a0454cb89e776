"""One worker's share of each list: queries on a read-only connection, for the partitions that it owns.

A list view yields (position, item) in ascending position. A position is a list of numbers and text
that is the same on every worker, which lets shares be merged and a cursor outlive a failover.
"""

import heapq
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from fiscalstream.lifecycle.facts import NO_TIME
from fiscalstream.times import from_millis, write_time
from fiscalstream.vendor.reader import payload_of, read_fact
from fiscalstream.vendor.routing import locate
from fiscalstream.vendor.values import UnreadableError
from streams.table.entries import terms
from streams.table.index import PARTITION_MASK
from streams.table.row import data_in, decode

Position = list[Any]
Entries = Iterator[tuple[Position, Any]]
_NEWEST = 2**63 - 1


class Share(NamedTuple):
    db: sqlite3.Connection
    partitions: list[int]

    def owns(self, seq: str) -> str:
        """An SQL condition: the store may still hold partitions that have moved to another worker."""
        return f"{seq} & {PARTITION_MASK} IN ({','.join(str(int(n)) for n in self.partitions)})"


def documents(share: Share, after: Position | None, filters: dict[str, str]) -> Entries:
    """Newest first, by when each first appeared."""
    for seq, value in _newest_first(share, "documents", "document_terms", after, filters):
        document = data_in(value)["document"]
        if document["status"] != "merged":
            yield [-seq], _json(document)


def documents_updated(share: Share, after: Position | None, filters: dict[str, str], since: int) -> Entries:
    """By `updated_at`, oldest first. A document that changes meanwhile moves on, and is met again."""
    # A filter that names a handful of documents finds them faster than a walk through time does.
    is_narrow = not filters.keys().isdisjoint(("id", "access_key", "dps_id", "number"))
    query = f"""
        SELECT updated, d.seq, value FROM documents d JOIN rows ON rows.id = d.row
        WHERE ({"+" if is_narrow else ""}updated, d.seq) > (:updated, :seq) AND {share.owns("d.seq")}"""
    if is_narrow:
        query += " AND d.seq IN (SELECT rowid FROM document_terms(:terms))"
    elif filters:
        query += " AND EXISTS (SELECT 1 FROM document_terms(:terms) WHERE rowid = d.seq)"
    updated, seq = max(after or [since, 0], [since, 0])
    values = {"updated": updated, "seq": seq, "terms": terms(filters)}
    for updated, seq, value in share.db.execute(query + " ORDER BY updated, d.seq", values):
        document = data_in(value)["document"]
        if document["status"] != "merged":
            yield [updated, seq], _json(document)


def notices(share: Share, after: Position | None, filters: dict[str, str]) -> Entries:
    for seq, value in _newest_first(share, "notices", "notice_terms", after, filters):
        yield [-seq], decode(value).notice().decode()


def _newest_first(share: Share, table: str, index: str, after: Position | None, filters: dict[str, str]) -> Any:
    source, seq = f"{table} t", "t.seq"
    if filters:
        source, seq = f"{index}(:terms) found CROSS JOIN {table} t ON t.seq = found.rowid", "found.rowid"
    return share.db.execute(
        f"SELECT t.seq, value FROM {source} CROSS JOIN rows ON rows.id = t.row "
        f"WHERE {seq} < :before AND {share.owns(seq)} ORDER BY {seq} DESC",
        {"terms": terms(filters), "before": -after[0] if after else _NEWEST},
    )


def dead_letters(share: Share, after: Position | None, app: str | None, name: str | None) -> Entries:
    query = f"""
        SELECT d.seq, value FROM dead_letters d JOIN rows ON rows.id = d.row
        WHERE d.seq < ? AND NOT resolved AND app = coalesce(?, app) AND name = coalesce(?, name)
        AND {share.owns("d.seq")} ORDER BY d.seq DESC"""
    for seq, value in share.db.execute(query, (-after[0] if after else _NEWEST, app, name)):
        row = decode(value)
        letter = {
            "id": row.name,
            "app": row.delivery.app,
            "event_id": row.event_id or None,
            "event_type": row.event_type or None,
            "reason": row.reason,
            "received_at": row.delivery.received_at,
            "key": row.subject,
            "partition": seq & PARTITION_MASK,
            "offset": row.offset,
            "body_bytes": len(row.delivery.body),
            "body_start": row.delivery.body[:2048].decode(errors="replace"),
        }
        yield [-seq], _json(letter)


def history(share: Share, after: Position | None, subject: str) -> Entries:
    """A claim shows in its key's history only where it caused the merged version."""
    query = """
        SELECT offset, value FROM rows WHERE subject = ? AND offset > ? AND (type IN ('event', 'taken') OR seq)
        ORDER BY offset"""
    for offset, value in share.db.execute(query, (subject, after[0] if after else -1)):
        row = decode(value)
        document, time, payload = row.document(), NO_TIME, b"null"
        with suppress(UnreadableError):
            payload = payload_of(row.delivery.body)
            time = read_fact(row.delivery, locate(row.delivery)).order[0]
        entry = {
            "event_id": row.event_id,
            "event_type": row.event_type,
            "received_at": row.delivery.received_at,
            "origin": row.delivery.origin,
            "payload": orjson.Fragment(payload),
            "version": document and document["version"],
            "occurred_at": None if time is NO_TIME else write_time(time),
        }
        yield [offset], _json(entry)


def attention(share: Share, after: Position | None, filters: dict[str, str], overdue_before: int) -> Entries:
    query = f"""
        SELECT since, a.seq, iif(offline AND since <= :overdue, 'offline_overdue', why) AS reason, value
        FROM attention a CROSS JOIN documents d ON d.seq = a.seq CROSS JOIN rows ON rows.id = d.row
        WHERE (since, a.seq) > (:since, :seq) AND reason = coalesce(:why, reason) AND app = coalesce(:app, app)
        AND (:issuer_tax_id IS NULL OR issuer = :issuer_tax_id) AND {share.owns("a.seq")} ORDER BY since, a.seq"""
    values: dict[str, object] = {name: filters.get(name) for name in ("app", "issuer_tax_id", "why")}
    values |= dict(zip(("since", "seq"), after or (-_NEWEST, 0), strict=True), overdue=overdue_before)
    for since, seq, why, value in share.db.execute(query, values):
        yield (
            [since, seq],
            _json({"why": why, "since": from_millis(since), "document": data_in(value)["document"]}),
        )


def books(share: Share, after: Position | None, month: str, app: str | None, issuer: str | None) -> Entries:
    """The books that a month touches. What the store knows of a book stays true, whoever owns it now."""
    query = "SELECT DISTINCT book FROM books WHERE month = ? AND book > ? ORDER BY book"
    for (book,) in share.db.execute(query, (month, after[0] if after else "")):
        of_app, of_issuer, _ = book.split("/", 2)
        if app in (None, of_app) and issuer in (None, of_issuer):
            yield [book], None


def numbers(share: Share, after: Position | None, book: str, month: str, with_documents: bool) -> Entries:
    """A book's keys of one month, each with its status or else its document. Key-only documents come second."""
    item = "(SELECT value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq = n.seq)"
    query = f"""
        SELECT number, key, key_only, seq, {item if with_documents else "status"} FROM numbers n
        WHERE book = ? AND month = ? AND (number, key, key_only, seq) > (?, ?, ?, ?) AND {share.owns("seq")}
        ORDER BY number, key, key_only, seq"""
    for *position, found in share.db.execute(query, (book, month, *(after or (-1, "", 0, 0)))):
        yield position, _json(data_in(found)["document"]) if with_documents else found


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


def totals(share: Share, first_hour: int) -> dict[str, Any]:
    def rows(query: str, *values: int) -> list[Any]:
        return share.db.execute(query.format(share.owns("part")), values).fetchall()

    dead = f"SELECT count(*) FROM dead_letters WHERE NOT resolved AND {share.owns('seq')}"
    return {
        "last": rows("SELECT app, event_type, max(at) FROM last_events WHERE {} GROUP BY 1, 2"),
        "hourly": rows("SELECT app, hour, sum(n) FROM hourly WHERE {} AND hour >= ? GROUP BY 1, 2", first_hour),
        "counts": rows("SELECT app, kind, status, sum(n) FROM counts WHERE {} GROUP BY 1, 2, 3"),
        "dead_letters": share.db.execute(dead).fetchone()[0],
    }


def attention_counts(share: Share, overdue_before: int) -> list[Any]:
    query = f"""
        SELECT iif(offline AND since <= ?, 'offline_overdue', why) AS reason, count(*) FROM attention
        WHERE reason IS NOT NULL AND {share.owns("seq")} GROUP BY 1"""
    return share.db.execute(query, (overdue_before,)).fetchall()


def _json(item: object) -> str:
    return orjson.dumps(item).decode()


LISTS: dict[str, Callable[..., Entries]] = {
    view.__name__: view
    for view in (
        documents,
        documents_updated,
        notices,
        dead_letters,
        history,
        attention,
        books,
        numbers,
        used_numbers,
    )
}
SUMMARIES: dict[str, Callable[..., Any]] = {
    view.__name__: view for view in (is_own_book, number_before, totals, attention_counts)
}
