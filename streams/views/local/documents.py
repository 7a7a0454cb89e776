"""Documents, by their filters."""

from streams.table.entries import terms
from streams.table.row import document_in
from streams.views.local.share import Entries, Position, Share, as_json, newest_first


def documents(share: Share, after: Position | None, filters: dict[str, str]) -> Entries:
    """Newest first, by when each first appeared."""
    for seq, value in newest_first(share, "documents", "document_terms", after, filters):
        document = document_in(value)
        if document["status"] != "merged":
            yield [-seq], as_json(document)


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
        document = document_in(value)
        if document["status"] != "merged":
            yield [updated, seq], as_json(document)
