"""Views of actions: dismissals, voids and expected documents."""

from collections.abc import Callable, Iterable, Iterator
from sqlite3 import Connection
from typing import Any

from fiscalstream.lifecycle.actions import described, taken_in
from fiscalstream.tffiscal.salvage import named_subjects
from streams.queries.views.base import NEWEST, SKIPPED, Entries, Position, as_json
from streams.queries.views.imports import STANDS
from streams.store.row import decode

Shows = Callable[[str, list[str]], bool] | None  # takes an action's app and issuers
_ACTIONS = """
    SELECT a.seq, rows.value, (SELECT value FROM rows WHERE id = undone_row)
    FROM actions a CROSS JOIN rows ON rows.id = a.row"""


def actions(db: Connection, after: Position | None, name: str, filters: dict[str, Any], shows: Shows = None) -> Entries:
    """Newest first."""
    of_subject = "a.subject = :subject AND +list" if "subject" in filters else "list"
    query = f"""{_ACTIONS} WHERE {of_subject} = :name AND a.seq < :before AND app = coalesce(:app, app)
        AND (:with_undone OR undone_row IS NULL) ORDER BY a.seq DESC"""
    values = {"name": name, "before": -after[0] if after else NEWEST}
    values |= {name: filters.get(name) for name in ("app", "subject", "with_undone")}
    for seq, value, undoing in db.execute(query, values):
        delivery = decode(value).delivery
        issuers = taken_in(delivery).issuers
        is_wanted = "issuer_tax_id" not in filters or not set(issuers).isdisjoint(filters["issuer_tax_id"])
        is_shown = is_wanted and (shows is None or shows(delivery.app, issuers))
        yield [-seq], as_json(described(delivery, undoing and decode(undoing).delivery)) if is_shown else SKIPPED


def actions_by(db: Connection, name: str, column: str, wanted: list[str], shows: Shows = None) -> Iterator[Any]:
    """Finds actions by id, request or subject.

    Each row is the action in the API's shape, its Kafka key and its request's digest.
    """
    if column not in ("id", "request", "subject"):
        raise ValueError(column)
    query = f"{_ACTIONS} WHERE a.{column} IN (SELECT value FROM json_each(?)) AND +list = ? ORDER BY a.seq"
    for _, value, undoing in db.execute(query, (as_json(wanted), name)):
        delivery = decode(value).delivery
        action = taken_in(delivery)
        if shows is None or shows(delivery.app, action.issuers):
            yield described(delivery, undoing and decode(undoing).delivery), action.key, action.digest


def recorded_voids(db: Connection) -> Iterable[tuple[str, int, int]]:
    return db.execute("SELECT book, first, last FROM voids WHERE batch = ''")


def voided_ranges(db: Connection, wanted: dict[str, list[int]]) -> Iterator[tuple[str, int, int]]:
    """The ranges that an action or an import has voided. `wanted` has each book's lowest and highest number."""
    query = f"SELECT book, first, last FROM voids one WHERE book = ? AND last >= ? AND first <= ? AND {STANDS}"
    return (found for book, (low, high) in wanted.items() for found in db.execute(query, (book, low, high)))


def holds(db: Connection, wanted: list[list[str]]) -> Iterator[tuple[str, bool, list[str]]]:
    """Whether dead letters are open under given Kafka keys. `wanted` has pairs of a key and a letter's id.

    Each row is the id, whether the letter is open under that key, and the other keys that the letter may hold.
    """
    query = """
        SELECT value FROM rows WHERE subject = ? AND type IN ('dead', 'resolved', 'unreadable', 'readable', 'claim')
        ORDER BY offset"""
    for key, letter in wanted:
        is_open, onward = {}, set()
        for row in (decode(value) for (value,) in db.execute(query, (key,))):
            if row.type == "claim":
                onward.add(row.name)
            elif row.name.endswith(letter):
                is_open[row.name] = row.type in ("dead", "unreadable")
                onward.update(named_subjects(row.delivery) if row.type == "dead" else ())
        if is_open:
            yield letter, any(is_open.values()), sorted(onward)
