"""What each document that holds an access key says of it."""

from collections.abc import Iterator
from sqlite3 import Connection

from fiscalstream.lifecycle import keys
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.catalogue import KINDS
from streams.queries.views.base import newest_first
from streams.store.row import document_in


def known_keys(db: Connection, wanted: list[str], app: str | None) -> Iterator[tuple[str, bool, list[State]]]:
    """One row for each document that has a wanted key: the key, whether an import would join it, and its files."""
    asked, filters = set(wanted), {"app": [app]} if app else {}
    for _, value in newest_first(db, "documents", "document_terms", None, filters | {"access_key": wanted}):
        document = document_in(value)
        for holder in (document, *document["other_keys"]):
            if (key := holder["access_key"]) in asked:
                is_of_its_kind = KINDS[document["kind"]].model == (key[20:22] if len(key) == 44 else None)
                yield key, is_of_its_kind and document["id"] is not None, holder["files"]


def key_statuses(db: Connection, key: str, app: str | None) -> Iterator[State | None]:
    for _, value in newest_first(
        db, "documents", "document_terms", None, {"access_key": key} | ({"app": app} if app else {})
    ):
        yield keys.in_document(document_in(value), key)
    rejected = """
        SELECT max(doubtful), value FROM rejected_keys k JOIN documents d USING (seq) JOIN rows ON rows.id = d.row
        WHERE key = ? GROUP BY k.seq"""
    for is_doubtful, value in db.execute(rejected, (key,)):
        document = document_in(value)
        if app in (None, document["app"]) and keys.in_document(document, key) is None:
            yield keys.only_rejected(document["subject"], key, is_doubtful=is_doubtful)
