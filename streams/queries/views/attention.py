"""Documents that need somebody. `overdue_before` and `now` are by the clock of the worker that asks."""

from collections.abc import Iterable
from sqlite3 import Connection
from typing import Any

from fiscalstream.times import from_millis
from streams.queries.views.base import NEWEST, Entries, Position, as_json
from streams.store.row import document_in

_REASON = """
    CASE WHEN offline AND since <= :overdue THEN 'offline_overdue'
    WHEN xml_due <= :now THEN 'xml_missing' ELSE why END"""


def attention(
    db: Connection, after: Position | None, filters: dict[str, Any], overdue_before: int, now: int
) -> Entries:
    """An item is the entry as JSON, and then a rejection's book, number and time of issue."""
    query = f"""
        SELECT since, a.seq, {_REASON} AS reason, value, book, number, issued
        FROM attention a CROSS JOIN documents d ON d.seq = a.seq CROSS JOIN rows ON rows.id = d.row
        WHERE (since, a.seq) > (:since, :seq) AND reason = coalesce(:why, reason) AND app = coalesce(:app, app)
        AND (:issuers = 'null' OR issuer IN (SELECT value FROM json_each(:issuers))) ORDER BY since, a.seq"""
    since, seq = after or (-NEWEST, 0)
    values: dict[str, Any] = {"since": since, "seq": seq, "overdue": overdue_before, "now": now}
    values["issuers"] = as_json(filters.get("issuer_tax_id"))
    for since, seq, why, value, *numbered in db.execute(query, values | {n: filters.get(n) for n in ("app", "why")}):
        entry = as_json({"why": why, "since": from_millis(since), "document": document_in(value)})
        yield [since, seq], [entry, *numbered]


def numbered_rejections(db: Connection, after: Position | None) -> Entries:
    """The entries that another id may have settled. An item is the reason, and then as in `attention`."""
    query = "SELECT seq, why, book, number, issued FROM attention WHERE seq > ? AND book IS NOT NULL ORDER BY seq"
    for seq, *item in db.execute(query, after or (0,)):
        yield [seq], item


def attention_counts(db: Connection, overdue_before: int, now: int) -> Iterable[tuple[str, int]]:
    """Less the numbered rejections."""
    query = f"SELECT {_REASON} AS reason, count(*) FROM attention WHERE reason IS NOT NULL AND book IS NULL GROUP BY 1"
    return db.execute(query, {"overdue": overdue_before, "now": now})
