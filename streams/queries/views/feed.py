"""What has arrived, and how much is held."""

from sqlite3 import Connection
from typing import Any


def totals(db: Connection, first_hour: int) -> list[dict[str, Any]]:
    found = {
        "last": db.execute("SELECT app, event_type, at FROM last_events").fetchall(),
        "hourly": db.execute("SELECT app, hour, n FROM hourly WHERE hour >= ?", (first_hour,)).fetchall(),
        "counts": db.execute("SELECT app, kind, status, n FROM counts").fetchall(),
        "dead_letters": db.execute("SELECT count(*) FROM dead_letters").fetchone()[0],
    }
    return [found]
