"""Deliveries with a valid signature or the right token that failed another check. They reach no topic until released.

One entry holds one request: an app, an event type, an event id and a body. A repeat adds no entry, only its
signature. While our secret is wrong, TF Fiscal's signature cannot be told from a forger's, so all of them are kept.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple

import orjson

from fiscalstream.delivery import Delivery
from ingress.disk_queue import DiskQueue, Entry
from ingress.verify import Credentials

# What was found on receipt and cannot be checked later, from best to worst. These strings are stored.
NOTES = ON_TIME, LATE, ON_TIME_WRONG_TOKEN, LATE_WRONG_TOKEN = (
    "on_time",
    "late",
    "on_time_wrong_token",
    "late_wrong_token",
)
# The signature does not cover the event headers, so one captured request could be varied until the quarantine is full.
ENTRIES_PER_SIGNATURE = 8
Outcome = Literal["kept", "replayed"]

_REPEAT_FIELDS = ("delivery_id", "timestamp", "signature", "received_at")
_FORMAT_2 = (
    "ALTER TABLE held ADD COLUMN request BLOB",
    "UPDATE held SET request = request_key(app, event_type, event_id, body)",
    "CREATE INDEX by_request ON held (request)",
    "CREATE INDEX by_signature ON held (lower(signature))",
    f"""CREATE TABLE repeats (
        entry INTEGER, note TEXT, slot BLOB, {", ".join(_REPEAT_FIELDS)}, PRIMARY KEY (entry, note, slot)
    ) WITHOUT ROWID""",
    "CREATE TRIGGER removed_repeats AFTER DELETE ON held BEGIN DELETE FROM repeats WHERE entry = old.id; END",
    "PRAGMA user_version = 2",
)


class Attempt(NamedTuple):
    """One arrival of a request."""

    delivery: Delivery
    note: str
    is_signed: bool  # by a secret that is configured now


def note_for(*, is_on_time: bool, has_wrong_token: bool) -> str:
    if has_wrong_token:
        return ON_TIME_WRONG_TOKEN if is_on_time else LATE_WRONG_TOKEN
    return ON_TIME if is_on_time else LATE


class Quarantine(DiskQueue):
    FORMAT = 2

    def add(self, attempts: Sequence[Attempt]) -> list[Outcome | None]:
        """On return, each attempt marked `kept` is on disk. `replayed` is a refusal, and None means no room."""
        with self._transaction():
            return [self._add(attempt) for attempt in attempts]

    def best_attempt(self, entry: Entry, apps: Mapping[str, Credentials]) -> Attempt:
        """The verified attempt with the best note, or the first attempt if no configured secret verifies any."""
        if credentials := apps.get(entry.delivery.app):
            query = f"SELECT note, {', '.join(_REPEAT_FIELDS)} FROM repeats WHERE entry = ?"
            attempts = [(entry.delivery, entry.note)]
            for note, *values in self._db.execute(query, (entry.id,)).fetchall():
                attempts.append((entry.delivery._replace(**dict(zip(_REPEAT_FIELDS, values, strict=True))), note))
            for delivery, note in sorted(attempts, key=lambda attempt: NOTES.index(attempt[1])):
                if verified := credentials.verified(delivery):
                    return Attempt(verified, note, True)
        return Attempt(entry.delivery, entry.note, False)

    def repeats(self, entry_id: int) -> int:
        return int(self._db.execute("SELECT count(*) FROM repeats WHERE entry = ?", (entry_id,)).fetchone()[0])

    def release(
        self, spool: DiskQueue, apps: Mapping[str, Credentials], chosen: Callable[[int, Attempt], bool]
    ) -> Counter[str]:
        """Moves to the spool each entry that a configured secret verifies, if `chosen` by its id and best attempt.

        Counts them as `released`, `unverified` or `no_room`. A delivery leaves the quarantine only once
        the spool has synced it, so a crash in between repeats it at worst.
        """
        outcomes: Counter[str] = Counter()
        for page in self.pages():
            wanted = [(entry, best) for entry in page if chosen(entry.id, best := self.best_attempt(entry, apps))]
            verified = [entry._replace(delivery=best.delivery) for entry, best in wanted if best.is_signed]
            stored = spool.put([(entry.delivery, "") for entry in verified]) if verified else 0
            if stored:
                self.remove(verified[:stored])
            outcomes.update(released=stored, unverified=len(wanted) - len(verified), no_room=len(verified) - stored)
        return outcomes

    def discard(self, repeats_by_id: Mapping[int, int]) -> int:
        """Deletes the entries, except one that has gained a repeat since it was counted: that may be authentic."""
        discarded = 0
        for page in self.pages():
            with self._transaction():
                ids = [(entry.id,) for entry in page if repeats_by_id.get(entry.id) == self.repeats(entry.id)]
                self._db.executemany("DELETE FROM held WHERE id = ?", ids)
            discarded += len(ids)
        return discarded

    def _migrate(self) -> None:
        self._db.create_function("request_key", 4, _request_key)
        with self._transaction():
            if self._format() == 1:  # another process may have done it while we waited for the lock
                for statement in _FORMAT_2:
                    self._db.execute(statement)

    def _add(self, attempt: Attempt) -> Outcome | None:
        delivery = attempt.delivery
        key = _request_key(delivery.app, delivery.event_type, delivery.event_id, delivery.body)
        first = self._db.execute(
            "SELECT id, note, timestamp, signature FROM held WHERE request = ? LIMIT 1", (key,)
        ).fetchone()
        if first:
            is_identical = first[1:] == (attempt.note, delivery.timestamp, delivery.signature)
            return "kept" if is_identical else self._add_repeat(first[0], attempt)
        if attempt.is_signed:
            query = "SELECT count(*) FROM held WHERE lower(signature) = lower(?)"
            if self._db.execute(query, (delivery.signature,)).fetchone()[0] >= ENTRIES_PER_SIGNATURE:
                return "replayed"
        if self.size() >= self.limit:
            return None
        columns, marks = ", ".join(Delivery._fields), ", ?" * len(delivery)
        self._db.execute(
            f"INSERT INTO held (request, note, {columns}) VALUES (?, ?{marks})", (key, attempt.note, *delivery)
        )
        return "kept"

    def _add_repeat(self, entry_id: int, attempt: Attempt) -> Outcome | None:
        """Verified repeats with one note share a slot. Each unverified signature has its own, and replaces no other."""
        delivery, slot = attempt.delivery, b""
        if not attempt.is_signed:
            slot = sha256(orjson.dumps([delivery.timestamp, delivery.signature])).digest()[:16]
            query = "SELECT 1 FROM repeats WHERE entry = ? AND note = ? AND slot = ?"
            if self._db.execute(query, (entry_id, attempt.note, slot)).fetchone():
                return "kept"
            if self.size() >= self.limit:
                return None
        values = (entry_id, attempt.note, slot, *(getattr(delivery, name) for name in _REPEAT_FIELDS))
        self._db.execute("INSERT OR REPLACE INTO repeats VALUES (?, ?, ?, ?, ?, ?, ?)", values)
        return "kept"


def _request_key(app: str, event_type: str, event_id: str, body: bytes) -> bytes:
    return sha256(orjson.dumps([app, event_type, event_id]) + body).digest()
