"""Views of the attention list.

Each view takes `filters`, the `clock` of the worker that asks, and the rows of `clashes` from all partitions.
An entry that another partition may have settled comes with a "link": what `streams.queries.settled` must look up.
"""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any, NamedTuple

import orjson

from fiscalstream.lifecycle import emails
from fiscalstream.lifecycle.attention import month_of
from fiscalstream.lifecycle.books import TEST, UNUSED, issuer_of
from fiscalstream.lifecycle.fields import State
from fiscalstream.models import ATTENTION_REASONS
from fiscalstream.times import from_millis, to_millis
from streams.queries.views.base import NEWEST, Entries, Position, as_json
from streams.queries.views.events import EMAILS
from streams.store.attention_index import dismissed
from streams.store.row import decode, document_in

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
_IS_OVERDUE = "coalesce(deadline <= :now, 0)"
# These two reasons depend on the time of the query, so they are not stored. The conditions find their candidates.
_STORED_AS = {"offline_overdue": "why IN ('flagged', 'offline_pending')", "xml_missing": "xml_due <= :now"}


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


def attention(db: Connection, after: Position | None, order: str, **of: Any) -> Entries:
    """An item is the entry as JSON, and its link."""
    for one in _most_urgent(db, after, **of) if order == "urgent" else _entries(db, after, "since, seq", **of):
        entry: State = {"subject": one.subject, "why": one.why, "since": from_millis(one.since)}
        entry |= {"due": one.due and from_millis(one.due), "document": _document(db, one.seq), "email": None}
        link: dict[str, Any] = {"rejection": [one.book, one.why, [one.number], [one.issued]]} if one.book else {}
        if one.why == "email_failed":
            query = "SELECT value, email FROM notices n JOIN emails USING (seq) JOIN rows ON id = row WHERE n.seq = ?"
            value, email = db.execute(query, (one.seq,)).fetchone()
            notice, link = decode(value), {"email": orjson.loads(email)}
            entry["email"] = emails.failure(notice.event_id, notice.delivery)
        yield one.position, [as_json(entry), link]


def attention_counts(db: Connection, **of: Any) -> Iterator[tuple[str, int, int]]:
    """Counts the entries that no other partition can settle. Each row is a reason, its count and its overdue count."""
    for why in ATTENTION_REASONS:
        if why != "email_failed":
            source, values = _matching("book IS NULL", why=why, **of)
            yield db.execute(f"SELECT :why, count(*), coalesce(sum({_IS_OVERDUE}), 0) {source}", values).fetchone()


def rejections(db: Connection, **of: Any) -> Iterator[tuple[str, ...]]:
    """A row for each book and reason, with three JSON arrays: numbers, times of issue, and which are overdue."""
    arrays = ", ".join(f"json_group_array({column})" for column in ("number", "issued", _IS_OVERDUE))
    for why in ATTENTION_REASONS:
        source, values = _matching("book IS NOT NULL", why=why, **of)
        yield from db.execute(f"SELECT book, :why, {arrays} {source} GROUP BY book", values)


def failed_emails(db: Connection, **of: Any) -> Iterator[str]:
    """One JSON array that holds the fields of an `Email` for each failed e-mail."""
    source, values = _matching("book IS NULL", why="email_failed", **of)
    yield db.execute(f"SELECT {EMAILS} FROM emails WHERE seq IN (SELECT seq {source})", values).fetchone()[0]


def hard_to_place(db: Connection, clashes: list[Any]) -> Iterator[tuple[int, State]]:
    """The seq and the document of each entry whose `issuer` column is not enough to apply a scope."""
    seqs = [seq for (seq,) in db.execute("SELECT seq FROM attention WHERE is_mixed")] + [one[1] for one in clashes]
    return ((seq, document) for seq in seqs if (document := _document(db, seq)))


def clashes(db: Connection, voided: list[Any]) -> Iterator[tuple[object, ...]]:
    """Attention entries for documents that use a voided number, in the columns of the table `attention`.

    An offline sale that is listed already keeps its own entry.
    """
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


def _most_urgent(db: Connection, after: Position | None, **of: Any) -> Iterator[_Entry]:
    """Reads one reason at a time, so that a page sorts only the reasons that it shows."""
    for rank, why in enumerate(ATTENTION_REASONS):
        if not after or rank >= after[0]:
            yield from _entries(db, after, f"0 + {rank}, coalesce(deadline, {NEWEST}), since, seq", why=why, **of)


def _entries(db: Connection, after: Position | None, position: str, **of: Any) -> Iterator[_Entry]:
    start = {f"after{n}": value for n, value in enumerate(after or ())}
    source, values = _matching(f"({position}) > (:{', :'.join(start)})" if after else "1", **of)
    columns = "subject, seq, reason, since, deadline, book, number, issued"
    found = db.execute(f"SELECT {columns}, {position} {source} ORDER BY {position}", values | start)
    return (_Entry(list(row[8:]), *row[:8]) for row in found)


def _matching(
    condition: str, filters: dict[str, Any], clock: dict[str, int], clashes: list[Any], why: str | None = None
) -> tuple[str, dict[str, Any]]:
    """A query's FROM and WHERE, and their values. `why` narrows the filters to one reason."""
    why = why or filters.get("why")
    is_wanted = filters.get("why", why) == why
    values: dict[str, Any] = clock | {"why": why, "clashes": as_json(clashes)}
    conditions = [condition if is_wanted else "0"]
    if why:
        conditions += [_STORED_AS.get(why, "why = :why"), "reason = :why"]
    else:
        conditions += ["(why IS NOT NULL OR xml_due IS NOT NULL)", "reason IS NOT NULL"]
    for name in filters.keys() & ("app", "month"):
        conditions.append(f"{name} = :{name}")
        values[name] = filters[name]
    for name, test in (("issuer_tax_id", "issuer IN"), ("subject", "subject IN"), ("hidden", "seq NOT IN")):
        if name in filters:
            conditions.append(f"{test} (SELECT value FROM json_each(:{name}))")
            values[name] = as_json(filters[name])
    table = f"SELECT *, {_REASON} AS reason, {_DUE} AS deadline FROM {_WITH_CLASHES if clashes else 'attention'}"
    return f"FROM ({table}) WHERE {' AND '.join(conditions)}", values


def _document(db: Connection, seq: int) -> State | None:
    """None for the entry of an expected document or a failed e-mail, which has no document of its own."""
    query = "SELECT value FROM documents d JOIN rows ON rows.id = d.row WHERE d.seq = ?"
    found = db.execute(query, (seq,)).fetchone()
    return document_in(found[0]) if found else None
