"""What the views have in common."""

from collections.abc import Generator, Iterator
from sqlite3 import Connection
from typing import Any

import orjson

from streams.store import terms

Position = list[Any]
Entries = Generator[tuple[Position, Any], None, None]
NEWEST = 2**63 - 1
# In place of an item: the view has looked this far and found nothing. It bounds the work of one request.
SKIPPED = object()


def newest_first(
    db: Connection, table: str, index: str, after: Position | None, filters: terms.Wanted
) -> Iterator[tuple[int, bytes]]:
    """Each match's seq and row."""
    source, seq = f"{table} t", "t.seq"
    if filters:
        source, seq = f"{index}(:terms) found CROSS JOIN {table} t ON t.seq = found.rowid", "found.rowid"
    return db.execute(
        f"SELECT t.seq, value FROM {source} CROSS JOIN rows ON rows.id = t.row "
        f"WHERE {seq} < :before ORDER BY {seq} DESC",
        {"terms": terms.query(filters), "before": -after[0] if after else NEWEST},
    )


def as_json(item: object) -> str:
    return orjson.dumps(item).decode()
