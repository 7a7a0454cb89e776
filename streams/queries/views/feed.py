"""What has arrived, and how much is held."""

from sqlite3 import Connection
from typing import Any

from streams.queries.views.base import as_json

_OF_APP = "app = coalesce(:app, app)"
_COUNTS = f"SELECT app, kind, status, sum(n) FROM counts WHERE {_OF_APP} AND {{}} GROUP BY 1, 2, 3"


def totals(db: Connection, first_hour: int, app: str | None = None) -> list[dict[str, Any]]:
    values = {"app": app, "hour": first_hour}
    found = {
        "last": db.execute(f"SELECT app, event_type, at FROM last_events WHERE {_OF_APP}", values).fetchall(),
        "hourly": db.execute(f"SELECT app, hour, n FROM hourly WHERE hour >= :hour AND {_OF_APP}", values).fetchall(),
        "counts": db.execute(_COUNTS.format(1), values).fetchall(),
        "dead_letters": db.execute(f"SELECT count(*) FROM dead_letters WHERE {_OF_APP}", values).fetchone()[0],
    }
    return [found]


def totals_of_issuers(db: Connection, app: str | None, issuers: list[str]) -> list[dict[str, Any]]:
    """Like `totals`, with only the counts of documents: arrivals and dead letters are not kept by issuer."""
    query = _COUNTS.format("issuer IN (SELECT value FROM json_each(:issuers))")
    counts = db.execute(query, {"app": app, "issuers": as_json(issuers)}).fetchall()
    return [{"last": [], "hourly": [], "counts": counts, "dead_letters": 0}]
