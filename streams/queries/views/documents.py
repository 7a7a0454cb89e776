"""Documents, by their filters."""

from sqlite3 import Connection

from fiscalstream.lifecycle.keys import numbered
from streams.queries.views.base import SKIPPED, Entries, Position, as_json, newest_first
from streams.store import terms
from streams.store.row import document_as_json, document_in

_FEW = 2000  # with fewer matches in a partition, sorting them is quicker than a scan by update time
_STEP = 250  # documents of that scan that are checked against the inverted index in one query
_MATCHES_AMONG = """
    SELECT rowid FROM document_terms(?) WHERE rowid BETWEEN ? AND ? AND +rowid IN (SELECT value FROM json_each(?))"""


def documents(db: Connection, after: Position | None, filters: terms.Wanted) -> Entries:
    """Newest first, by when each first appeared."""
    for seq, value in newest_first(db, "documents", "document_terms", after, filters):
        yield [-seq], _item(value, filters)


def documents_updated(db: Connection, after: Position | None, filters: terms.Wanted, since: int) -> Entries:
    """By `updated_at`, oldest first. A document that changes meanwhile moves on, and is met again."""
    updated, seq = max(after or [since, 0], [since, 0])
    values = {"updated": updated, "seq": seq, "terms": terms.query(filters), "few": _FEW}
    count = "SELECT count(*) < :few FROM (SELECT 1 FROM document_terms(:terms) LIMIT :few)"
    has_few = filters and db.execute(count, values).fetchone()[0]
    source = "document_terms(:terms) found CROSS JOIN documents d ON d.seq = found.rowid" if has_few else "documents d"
    query = f"SELECT updated, d.seq, row FROM {source} WHERE (updated, d.seq) > (:updated, :seq) ORDER BY 1, 2"
    walk = db.execute(query, values)
    while step := walk.fetchmany(_STEP):
        matches = seqs = {seq for _, seq, _ in step}
        if filters and not has_few:
            asked = values["terms"], min(seqs), max(seqs), as_json([*seqs])
            matches = {seq for (seq,) in db.execute(_MATCHES_AMONG, asked)}
        for updated, seq, row_id in step:
            found = seq in matches and db.execute("SELECT value FROM rows WHERE id = ?", (row_id,)).fetchone()
            yield [updated, seq], _item(found[0], filters) if found else SKIPPED


def _item(row: bytes, filters: terms.Wanted) -> object:
    """Checks again what the index cannot: an id's letter case, and that a number and a series are of the same key."""
    if "id" not in filters and "number" not in filters:
        return document_as_json(row)
    document = document_in(row)
    if "id" in filters and document["id"] not in ([filters["id"]] if isinstance(filters["id"], str) else filters["id"]):
        return SKIPPED
    if document["other_keys"] and "number" in filters and "series" in filters:
        return as_json(document) if numbered(document, str(filters["number"]), str(filters["series"])) else SKIPPED
    return as_json(document)
