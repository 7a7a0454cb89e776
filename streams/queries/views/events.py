"""Deliveries as they came: a document's history, notices and dead letters."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from sqlite3 import Connection

import orjson

from fiscalstream import subjects
from fiscalstream.lifecycle import reports
from fiscalstream.lifecycle.events import DEAD_LETTER, KEY_JOINED, RULES_CHANGED
from fiscalstream.lifecycle.facts import NO_TIME, Fact
from fiscalstream.tffiscal.reader import payload_of, stored_fact
from fiscalstream.tffiscal.salvage import named_subjects
from fiscalstream.tffiscal.values import UnreadableError
from fiscalstream.times import write_time
from streams.queries.views.base import NEWEST, SKIPPED, Entries, Position, as_json, newest_first
from streams.store.partition import PARTITION_BITS
from streams.store.row import REPEAT, decode

EMAILS = "'[' || coalesce(group_concat(email), '') || ']'"
_JOINED_BY = {RULES_CHANGED.event_type: RULES_CHANGED.origin, KEY_JOINED: reports.ORIGIN}


def history(
    db: Connection, after: Position | None, subject: str, shows: Callable[[Fact], bool] | None = None
) -> Entries:
    """Every event and undone batch, and whatever else caused a version, such as a claim or new rules."""
    query = """
        SELECT offset, value FROM rows WHERE subject = ? AND offset > ?
        AND (type IN ('event', 'taken', 'undone') OR seq) ORDER BY offset"""
    for offset, value in db.execute(query, (subject, after[0] if after else -1)):
        row = decode(value)
        if row.reason == REPEAT and not row.record:
            yield [offset], SKIPPED
            continue
        document, payload = row.document(), b"null"
        fact = stored_fact(row.delivery) if row.type in ("event", "taken", "claim") else None
        if fact and shows and not shows(fact):
            yield [offset], SKIPPED
            continue
        if row.type not in ("joined", "rederived"):
            with suppress(UnreadableError):
                payload = payload_of(row.delivery.body)
        entry = {
            "event_id": row.name if row.type == "dead" else row.event_id,
            "event_type": DEAD_LETTER if row.type == "dead" else row.event_type,
            "received_at": row.delivery.received_at,
            "origin": _JOINED_BY[row.event_type] if row.type == "joined" else row.delivery.origin,
            "payload": orjson.Fragment(payload),
            "version": document and document["version"],
            "occurred_at": write_time(fact.order[0]) if fact and fact.order[0] is not NO_TIME else None,
            "status": document and document["status"],
        }
        yield [offset], as_json(entry)


def notices(
    db: Connection,
    after: Position | None,
    filters: dict[str, str],
    shows_key: Callable[[str | None], bool] | None = None,
) -> Entries:
    for seq, value in newest_first(db, "notices", "notice_terms", after, filters):
        row = decode(value)
        is_shown = shows_key is None or shows_key(row.notice_head()["access_key"])
        yield [-seq], row.notice().decode() if is_shown else SKIPPED


def emails(db: Connection, ids: list[str]) -> Iterator[str]:
    """One JSON array that holds the fields of an `Email` for each e-mail, sent or failed, about these document ids."""
    query = f"SELECT {EMAILS} FROM json_each(?) CROSS JOIN emails ON document_id = value"
    yield db.execute(query, (as_json(ids),)).fetchone()[0]


def dead_letters(
    db: Connection, after: Position | None, app: str | None, name: str | None, subject: str | None
) -> Entries:
    query = """
        SELECT d.seq, value FROM dead_letters d JOIN rows ON rows.id = d.row
        WHERE d.seq < ? AND app = coalesce(?, app) AND name = coalesce(?, name) ORDER BY d.seq DESC"""
    for seq, value in db.execute(query, (-after[0] if after else NEWEST, app, name)):
        row = decode(value)
        named = sorted({*named_subjects(row.delivery), *([row.subject] if subjects.parse(row.subject) else [])})
        letter = {
            "id": row.name,
            "app": row.delivery.app,
            "event_id": row.event_id or None,
            "event_type": row.event_type or None,
            "reason": row.reason,
            "received_at": row.delivery.received_at,
            "key": row.subject,
            "partition": seq % (1 << PARTITION_BITS),
            "offset": row.offset,
            "body_bytes": len(row.delivery.body),
            "body_start": row.delivery.body[:2048].decode(errors="replace"),
            "subjects": named,
        }
        yield [-seq], as_json(letter) if subject in (None, *named) else SKIPPED
