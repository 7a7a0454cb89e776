"""Deliveries as they came: a document's history, notices and dead letters."""

from contextlib import suppress

import orjson

from fiscalstream.lifecycle.facts import NO_TIME
from fiscalstream.times import write_time
from fiscalstream.vendor.reader import payload_of, read_fact
from fiscalstream.vendor.routing import locate
from fiscalstream.vendor.values import UnreadableError
from streams.table.index import PARTITION_MASK
from streams.table.row import decode
from streams.views.local.share import NEWEST, Entries, Position, Share, as_json, newest_first


def history(share: Share, after: Position | None, subject: str) -> Entries:
    """A claim shows in its key's history only where it caused the merged version."""
    query = """
        SELECT offset, value FROM rows WHERE subject = ? AND offset > ? AND (type IN ('event', 'taken') OR seq)
        ORDER BY offset"""
    for offset, value in share.db.execute(query, (subject, after[0] if after else -1)):
        row = decode(value)
        document, time, payload = row.document(), NO_TIME, b"null"
        with suppress(UnreadableError):
            payload = payload_of(row.delivery.body)
            time = read_fact(row.delivery, locate(row.delivery)).order[0]
        entry = {
            "event_id": row.event_id,
            "event_type": row.event_type,
            "received_at": row.delivery.received_at,
            "origin": row.delivery.origin,
            "payload": orjson.Fragment(payload),
            "version": document and document["version"],
            "occurred_at": None if time is NO_TIME else write_time(time),
        }
        yield [offset], as_json(entry)


def notices(share: Share, after: Position | None, filters: dict[str, str]) -> Entries:
    for seq, value in newest_first(share, "notices", "notice_terms", after, filters):
        yield [-seq], decode(value).notice().decode()


def dead_letters(share: Share, after: Position | None, app: str | None, name: str | None) -> Entries:
    query = f"""
        SELECT d.seq, value FROM dead_letters d JOIN rows ON rows.id = d.row
        WHERE d.seq < ? AND NOT resolved AND app = coalesce(?, app) AND name = coalesce(?, name)
        AND {share.owns("d.seq")} ORDER BY d.seq DESC"""
    for seq, value in share.db.execute(query, (-after[0] if after else NEWEST, app, name)):
        row = decode(value)
        letter = {
            "id": row.name,
            "app": row.delivery.app,
            "event_id": row.event_id or None,
            "event_type": row.event_type or None,
            "reason": row.reason,
            "received_at": row.delivery.received_at,
            "key": row.subject,
            "partition": seq & PARTITION_MASK,
            "offset": row.offset,
            "body_bytes": len(row.delivery.body),
            "body_start": row.delivery.body[:2048].decode(errors="replace"),
        }
        yield [-seq], as_json(letter)
