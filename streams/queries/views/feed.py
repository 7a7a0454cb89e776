"""What has arrived, and how much is held."""

from sqlite3 import Connection
from typing import Any

from streams.queries.views.base import as_json
from streams.store import terms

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
    """Arrivals and dead letters are not kept by issuer, so there are none."""
    query = _COUNTS.format("(kind = 'notice' OR issuer IN (SELECT value FROM json_each(:issuers)))")
    counts = [
        (of, kind, status, _notices_of(db, of, issuers) if kind == "notice" else n)
        for of, kind, status, n in db.execute(query, {"app": app, "issuers": as_json(issuers)}).fetchall()
    ]
    return [{"last": [], "hourly": [], "counts": counts, "dead_letters": 0}]


def _notices_of(db: Connection, app: str, issuers: list[str]) -> int:
    """Finds the issuer inside each indexed access key, which is far quicker than reading the notices.

    A key's term is a letter and then two hexadecimal digits to a character. The issuer follows 6 characters of 44,
    or 9 of 50.
    """
    db.execute("CREATE VIRTUAL TABLE IF NOT EXISTS temp.notice_words USING fts5vocab (main, notice_terms, instance)")
    query = """
        SELECT count(*) FROM notice_words WHERE term >= :letter AND term <= :letter || 'g'
        AND substr(term, CASE length(term) WHEN 1 + 2 * 44 THEN 2 + 2 * 6 WHEN 1 + 2 * 50 THEN 2 + 2 * 9 END, 2 * 14)
            IN (SELECT lower(hex(value)) FROM json_each(:issuers))
        AND doc IN (SELECT rowid FROM notice_terms(:app))"""
    letter = terms.query_of_keys("").removesuffix("*")
    values = {"letter": letter, "issuers": as_json(issuers), "app": terms.query({"app": app})}
    return int(db.execute(query, values).fetchone()[0])
