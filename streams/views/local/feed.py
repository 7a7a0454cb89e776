"""What has arrived, and how much is held."""

from typing import Any

from streams.views.local.share import Share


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
