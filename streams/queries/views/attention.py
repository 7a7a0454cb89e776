"""What needs somebody.

Each view takes `filters`, the `clock` of the worker that asks, and what `clashes` gave in all partitions.
An entry that something in another partition may have settled has a link, which `streams.queries.settled` follows.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from sqlite3 import Connection
from typing import Any, NamedTuple

import orjson

from fiscalstream.lifecycle import emails
from fiscalstream.lifecycle.attention import month_of
from fiscalstream.lifecycle.books import TEST, UNUSED
from fiscalstream.lifecycle.fields import State
from fiscalstream.models import ATTENTION_REASONS
from fiscalstream.times import from_millis, to_millis
from streams.queries.scope import issuer_of
from streams.queries.views.base import NEWEST, SKIPPED, Entries, Position, as_json
from streams.store.attention_index import dismissed
from streams.store.row import Row, decode, document_in

Shows = Callable[[State], bool] | None
_COLUMNS = "subject seq since app issuer month why due offline xml_due book number issued".split()  # noqa: SIM905
_OF_CLASH = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(len(_COLUMNS)))
_WITH_CLASHES = f"""(
    SELECT {", ".join(_COLUMNS)} FROM attention
    WHERE subject NOT IN (SELECT json_extract(value, '$[0]') FROM json_each(:clashes))
    UNION ALL SELECT {_OF_CLASH} FROM json_each(:clashes)
    WHERE json_extract(value, '$[1]') IN (SELECT seq FROM documents))"""
_REASON = """
    CASE WHEN offline AND since + :offline_limit <= :now THEN 'offline_overdue'
    WHEN xml_due <= :now THEN 'xml_missing'
    WHEN why = 'no_answer' AND since + :answer_limit > :now THEN NULL ELSE why END"""
_DUE = "CASE WHEN offline OR why = 'offline_rejected' THEN since + :offline_limit ELSE due END"
_HAS_LINK = "(book IS NOT NULL OR reason = 'email_failed')"
_RANK = " ".join(["CASE reason", *(f"WHEN '{why}' THEN {n}" for n, why in enumerate(ATTENTION_REASONS)), "END"])
_ORDERS = {"oldest": "since, seq", "urgent": f"{_RANK}, coalesce(deadline, {NEWEST}), since, seq"}


class _Entry(NamedTuple):
    position: Position
    subject: str
    seq: int
    why: str
    since: int
    due: int | None
    book: str | None
    number: int | None
    issued: int | None

    def kind_of_count(self, now: int) -> tuple[str, bool]:
        """Its reason, and whether it is overdue."""
        return self.why, self.due is not None and self.due <= now


def attention(db: Connection, after: Position | None, order: str, shows: Shows = None, **of: Any) -> Entries:
    """An item is the entry as JSON, and its link."""
    for one in _entries(db, after, order, **of):
        since, document, email = from_millis(one.since), _document(db, one), None
        if document and shows and not shows(document):
            yield one.position, SKIPPED
            continue
        if one.why == "email_failed":
            notice = _notice(db, one)
            email = emails.failure(notice.event_id, notice.delivery)
        entry = {"subject": one.subject, "why": one.why, "since": since, "due": one.due and from_millis(one.due)}
        yield one.position, [as_json(entry | {"document": document, "email": email}), _link(db, one)]


def linked_attention(db: Connection, after: Position | None, shows: Shows = None, **of: Any) -> Entries:
    """The entries with a link. An item is what `attention_counts` would count it as, and that link."""
    for one in _entries(db, after, "oldest", _HAS_LINK, **of):
        if _is_shown(db, one, shows):
            yield one.position, [one.kind_of_count(of["clock"]["now"]), _link(db, one)]


def attention_counts(db: Connection, shows: Shows = None, **of: Any) -> list[tuple[str, bool, int]]:
    """Of the entries with no link: each reason, whether they are overdue, and how many."""
    if shows is None:
        source, values = _matching(None, "oldest", f"NOT {_HAS_LINK}", **of)
        return db.execute(
            f"SELECT reason, coalesce(deadline <= :now, 0), count(*) {source} GROUP BY 1, 2", values
        ).fetchall()
    found = (one for one in _entries(db, None, "oldest", f"NOT {_HAS_LINK}", **of) if _is_shown(db, one, shows))
    return [(*kind, n) for kind, n in Counter(one.kind_of_count(of["clock"]["now"]) for one in found).items()]


def clashes(db: Connection, voided: list[Any]) -> Iterator[tuple[object, ...]]:
    """Rows as of the table `attention`, for documents that use a voided number. An offline sale's own entry stays."""
    query = f"""
        SELECT n.seq, min(n.key), rows.value FROM json_each(?) one
        CROSS JOIN numbers n ON n.book = json_extract(one.value, '$[0]')
            AND n.number BETWEEN json_extract(one.value, '$[1]') AND json_extract(one.value, '$[2]')
            AND standing NOT IN {(*UNUSED, TEST)}
        CROSS JOIN documents d ON d.seq = n.seq CROSS JOIN rows ON rows.id = d.row WHERE NOT EXISTS (
            SELECT 1 FROM attention a WHERE a.subject = rows.subject AND (offline OR why = 'offline_rejected'))
        GROUP BY n.seq"""
    for seq, key, value in db.execute(query, (as_json(voided),)).fetchall():
        document = document_in(value)
        if "voided_number_used" not in dismissed(db, document["subject"]):
            user = next((other for other in document["other_keys"] if other["access_key"] == key), document)
            since = to_millis(user["authorized_at"] or user["issued_at"] or document["status_since"])
            names = document["app"], issuer_of(document), month_of(document)
            yield document["subject"], seq, since, *names, "voided_number_used"


def _entries(db: Connection, after: Position | None, order: str, condition: str = "1", **of: Any) -> Iterator[_Entry]:
    (source, values), position = _matching(after, order, condition, **of), _ORDERS[order]
    query = (
        f"SELECT subject, seq, reason, since, deadline, book, number, issued, {position} {source} ORDER BY {position}"
    )
    return (_Entry(list(row[8:]), *row[:8]) for row in db.execute(query, values))


def _matching(
    after: Position | None,
    order: str,
    condition: str,
    filters: dict[str, Any],
    clock: dict[str, int],
    clashes: list[Any],
) -> tuple[str, dict[str, Any]]:
    """A query's FROM and WHERE, and their values."""
    position = _ORDERS[order]
    values: dict[str, Any] = clock | {name: filters.get(name) for name in ("app", "why", "month")}
    values |= {"clashes": as_json(clashes)} | {f"after{n}": value for n, value in enumerate(after or ())}
    conditions = ["(why IS NOT NULL OR xml_due IS NOT NULL) AND reason = coalesce(:why, reason)", condition]
    conditions.append("app = coalesce(:app, app) AND month = coalesce(:month, month)")
    for name, column in (("issuer_tax_id", "issuer"), ("subject", "subject")):
        if name in filters:
            conditions.append(f"{column} IN (SELECT value FROM json_each(:{name}))")
            values[name] = as_json(filters[name])
    if after:
        conditions.append(f"({position}) > ({', '.join(f':after{n}' for n in range(len(after)))})")
    table = f"SELECT *, {_REASON} AS reason, {_DUE} AS deadline FROM {_WITH_CLASHES if clashes else 'attention'}"
    return f"FROM ({table}) WHERE {' AND '.join(conditions)}", values


def _is_shown(db: Connection, one: _Entry, shows: Shows) -> bool:
    return shows is None or (document := _document(db, one)) is None or shows(document)


def _document(db: Connection, one: _Entry) -> State | None:
    """None for an expectation and an e-mail, whose seq is no document's."""
    query = "SELECT value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq = ?"
    found = db.execute(query, (one.seq,)).fetchone()
    return document_in(found[0]) if found else None


def _notice(db: Connection, one: _Entry) -> Row:
    query = "SELECT value FROM notices n JOIN rows ON rows.id = n.row WHERE n.seq = ?"
    return decode(db.execute(query, (one.seq,)).fetchone()[0])


def _link(db: Connection, one: _Entry) -> dict[str, Any]:
    if one.why == "email_failed":
        return {"email": orjson.loads(db.execute("SELECT email FROM emails WHERE seq = ?", (one.seq,)).fetchone()[0])}
    return {"rejection": [one.book, one.number, one.issued, one.why]} if one.book else {}
