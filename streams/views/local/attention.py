"""Documents that need somebody. `overdue_before` is the asker's clock, so that all shares agree."""

from typing import Any

from fiscalstream.times import from_millis
from streams.table.row import document_in
from streams.views.local.share import NEWEST, Entries, Position, Share, as_json


def attention(share: Share, after: Position | None, filters: dict[str, str], overdue_before: int) -> Entries:
    query = f"""
        SELECT since, a.seq, iif(offline AND since <= :overdue, 'offline_overdue', why) AS reason, value
        FROM attention a CROSS JOIN documents d ON d.seq = a.seq CROSS JOIN rows ON rows.id = d.row
        WHERE (since, a.seq) > (:since, :seq) AND reason = coalesce(:why, reason) AND app = coalesce(:app, app)
        AND (:issuer_tax_id IS NULL OR issuer = :issuer_tax_id) AND {share.owns("a.seq")} ORDER BY since, a.seq"""
    values: dict[str, object] = {name: filters.get(name) for name in ("app", "issuer_tax_id", "why")}
    values |= dict(zip(("since", "seq"), after or (-NEWEST, 0), strict=True), overdue=overdue_before)
    for since, seq, why, value in share.db.execute(query, values):
        yield (
            [since, seq],
            as_json({"why": why, "since": from_millis(since), "document": document_in(value)}),
        )


def attention_counts(share: Share, overdue_before: int) -> list[Any]:
    query = f"""
        SELECT iif(offline AND since <= ?, 'offline_overdue', why) AS reason, count(*) FROM attention
        WHERE reason IS NOT NULL AND {share.owns("seq")} GROUP BY 1"""
    return share.db.execute(query, (overdue_before,)).fetchall()
