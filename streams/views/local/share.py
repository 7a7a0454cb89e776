"""What every view of one worker's share has in common."""

import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from streams.table.entries import terms
from streams.table.index import PARTITION_MASK

Position = list[Any]
Entries = Iterator[tuple[Position, Any]]
NEWEST = 2**63 - 1


class Share(NamedTuple):
    db: sqlite3.Connection
    partitions: list[int]

    def owns(self, seq: str) -> str:
        """An SQL condition: the store may still hold partitions that have moved to another worker."""
        return f"{seq} & {PARTITION_MASK} IN ({','.join(str(int(n)) for n in self.partitions)})"


def newest_first(share: Share, table: str, index: str, after: Position | None, filters: dict[str, str]) -> Any:
    source, seq = f"{table} t", "t.seq"
    if filters:
        source, seq = f"{index}(:terms) found CROSS JOIN {table} t ON t.seq = found.rowid", "found.rowid"
    return share.db.execute(
        f"SELECT t.seq, value FROM {source} CROSS JOIN rows ON rows.id = t.row "
        f"WHERE {seq} < :before AND {share.owns(seq)} ORDER BY {seq} DESC",
        {"terms": terms(filters), "before": -after[0] if after else NEWEST},
    )


def as_json(item: object) -> str:
    return orjson.dumps(item).decode()
