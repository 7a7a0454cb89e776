"""What imports have brought. Each partition knows which batches are undone, and leaves their entries out."""

from collections.abc import Iterable, Iterator
from sqlite3 import Connection
from typing import Any

import orjson

from fiscalstream.lifecycle import actions, reports
from fiscalstream.lifecycle.books import app_of
from streams.queries.views.base import as_json
from streams.store.row import decode

STANDS = "NOT EXISTS (SELECT 1 FROM marks WHERE marks.name = batch AND marks.at >= one.at)"


def batches(db: Connection, app: str | None) -> Iterable[tuple[str, str, int, int, int]]:
    """One row for each run of `import`: its app, name and start, its records here, and whether it is not undone."""
    return db.execute(f"SELECT app, name, at, records, {STANDS} FROM batches one WHERE app = coalesce(?, app)", (app,))


def own_issuers(db: Connection) -> set[tuple[str, str]]:
    """Pairs of an app and an issuer that has results in it, or that an import named as the company's own."""
    named = db.execute(f"SELECT app, issuer FROM named_issuers one WHERE {STANDS}")
    return {
        *named,
        *((app_of(company), issuer) for company, issuer in db.execute("SELECT company, issuer FROM issuers")),
    }


def voids(db: Connection, names: list[str], low: int, high: int, month: str) -> Iterator[tuple[bool, dict[str, Any]]]:
    """The book's voided ranges that overlap `low` to `high`, or were voided in the month.

    Each row is whether it was voided in the month, and the void.
    """
    query = f"""
        SELECT month = :month, value FROM voids one JOIN rows ON rows.id = row
        WHERE book IN (SELECT value FROM json_each(:names)) AND (last >= :low AND first <= :high OR month = :month)
        AND {STANDS}"""
    for is_of_month, value in db.execute(query, {"names": as_json(names), "low": low, "high": high, "month": month}):
        delivery = decode(value).delivery
        void = orjson.loads(delivery.body)
        if delivery.origin == actions.ORIGIN:  # it has no XML
            void |= {"action": void["id"], "at": delivery.received_at, "sha256": None, "signature": None}
        yield is_of_month, {"action": None} | void | {"id": None, "batch": reports.batch_of(delivery) or None}
