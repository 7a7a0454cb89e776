"""One batch of deliveries, turned into rows and outputs. It reads the store, and neither writes nor waits.

An NF-e's cancellation names only an access key, which lives in another partition than the document.
They meet by hops through the deliveries topic:

    document --claim--> key      no row yet
    key --fact...--> document    what the key holds; taken over, not yet published
    key --claimed--> document    the document applies its own result, and publishes once
    key --fact--> document       from then on, whatever else comes
"""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import zstandard

from fiscalstream import limits, subjects
from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.kafka.sender import Outgoing
from fiscalstream.kafka.topics import partition_for
from fiscalstream.lifecycle import events
from fiscalstream.lifecycle.facts import Fact
from fiscalstream.lifecycle.fields import State
from fiscalstream.lifecycle.fold import claims_key, merged
from fiscalstream.logs import Sparingly
from fiscalstream.times import from_millis
from fiscalstream.vendor.reader import read_fact, read_notice
from fiscalstream.vendor.routing import Address, hash_key, key_for, locate
from fiscalstream.vendor.values import UnreadableError, Why
from streams.agent import outputs
from streams.agent.arrival import Arrival
from streams.agent.checkpoint import recreated
from streams.agent.draft import Draft
from streams.agent.subject import Subject
from streams.table.row import Row, RowType

_FORWARD = Hop(HopKind.FORWARD)
_log = Sparingly()


class Step:
    def __init__(self, installation: Installation, draft: Draft) -> None:
        self.draft = draft
        self.outcomes: Counter[str] = Counter()
        self._installation, self._store = installation, draft.store
        self._outputs: list[Iterable[Outgoing]] = []

    def outputs(self) -> Iterator[Outgoing]:
        """To be sent in this order, and only once the rows are confirmed and stored."""
        return chain.from_iterable(self._outputs)

    def process(self, at: Arrival) -> None:
        """Bad input costs one dead letter. What this raises is bad I/O, and must end the process."""
        if partition_for(at.key.encode(), self._installation.partitions) != at.partition:
            self._hop(at, at.key if at.hop else key_for(at.delivery), at.hop or _FORWARD)
            return
        is_replay = at.offset <= self._store.progress[at.partition].last_offset
        row = self.stored_row(at) if is_replay else None
        if row:
            self.outcomes["replayed"] += 1
        else:
            try:
                row = self._decide(at)
            except (sqlite3.Error, zstandard.ZstdError, MemoryError):
                raise
            except Exception as error:
                self._bury(at, error, is_replay)
                return
            if row and not self._write(at, row, is_replay):
                return
        if row:
            self._send(at, row)
        if at.hop and (row is None or row.type not in ("dead", "resolved")):
            self._resolve_dead_letter(at)

    def stored_row(self, at: Arrival) -> Row | None:
        """The row that this very offset wrote before, if any. Raises if the offset now names another event."""
        row = self._store.row_at(at.key, at.offset)
        is_last = at.offset == self._store.progress[at.partition].last_offset
        if row.delivery.body != at.delivery.body if row else is_last:
            topic = self._installation.topics.deliveries
            raise recreated(f"partition {at.partition} of {topic} now names another event at offset {at.offset}")
        return row

    def _decide(self, at: Arrival) -> Row | None:
        """The row that the arrival calls for, already applied to its subject."""
        delivery, hop = at.delivery, at.hop or _FORWARD
        if hop.kind is HopKind.RESOLVED:
            return at.row("resolved", delivery.body_hash(), "", "") if self.draft.dead_letter(at) == "dead" else None
        try:
            address = locate(delivery)
        except UnreadableError:
            if hop.kind is HopKind.FORWARD and at.key != hash_key(delivery):
                self._hop(at, hash_key(delivery), hop)
                return None
            raise
        if hop.kind is HopKind.FORWARD and at.key != address.key:
            self._hop(at, address.key, hop)
            return None
        if address.becomes == "notice":
            return self._notice(at, address)
        fact = read_fact(delivery, address)
        if hop.kind is HopKind.CLAIM:
            return self._claim(at, fact, hop.subject)
        if hop.kind is HopKind.FACT:
            return self._fact(at, fact, "taken", f"{hop.subject} {fact.event_id}")
        must_claim = hop.kind is HopKind.FORWARD and claims_key(address.names[0], fact)
        if must_claim and fact.key and ("event", fact.event_id) not in self.draft.subject(at).seen:
            self._hop(at, subjects.of_key(delivery.app, fact.key), Hop(HopKind.CLAIM, at.key))
            return None
        return self._fact(at, fact, "event", fact.event_id)

    def _fact(self, at: Arrival, fact: Fact, row_type: RowType, name: str) -> Row | None:
        subject = self.draft.subject(at)
        if (row_type, name) in subject.seen:
            if subject.seen[row_type, name] != fact.claim:
                raise UnreadableError(Why.CONFLICTING_EVENT)
            self.outcomes["duplicate"] += 1
            return None
        row = self._new_row(at, subject, row_type, name, fact)
        assert subject.fold
        subject.fold.add(fact)
        if not subject.claimants and (state := subject.fold.state()):
            self._publish(subject, row, state, fact)
        return row

    def _claim(self, at: Arrival, fact: Fact, claimant: str) -> Row | None:
        subject = self.draft.subject(at)
        if ("claim", claimant) in subject.seen:  # it has had every fact
            self._hop(at, claimant, Hop(HopKind.CLAIMED, at.key))
            return None
        row = self._new_row(at, subject, "claim", claimant, fact)
        if subject.last and len(subject.claimants) == 1:
            self._publish(subject, row, merged(subject.last, claimant), fact)
        return row

    def _notice(self, at: Arrival, address: Address) -> Row | None:
        subject = self.draft.subject(at)
        if ("notice", address.event_id) in subject.seen:
            self.outcomes["duplicate"] += 1
            return None
        row = at.row("notice", address.event_id, address.event_id, address.event_type)
        row.record = events.notice(at.key, at.delivery, read_notice(at.delivery, address))
        subject.note(row, None)
        return row

    def _new_row(self, at: Arrival, subject: Subject, row_type: RowType, name: str, fact: Fact) -> Row:
        if len(subject.seen) >= limits.EVENTS_PER_DOCUMENT:
            raise UnreadableError(Why.TOO_MANY_EVENTS)
        row = at.row(row_type, name, fact.event_id, fact.event_type)
        subject.note(row, fact)
        return row

    def _publish(self, subject: Subject, row: Row, state: State, cause: Fact) -> None:
        if record := events.next_version(subject.last, state, cause, row.delivery, from_millis(row.written_at)):
            row.record = record
            row.parsed = subject.last = state

    def _bury(self, at: Arrival, error: Exception, is_replay: bool) -> None:
        why = error.why if isinstance(error, UnreadableError) else Why.INTERNAL_ERROR
        if why is Why.INTERNAL_ERROR:
            _log.warn("A fault in the rules made a dead letter: please report it", error=error)
        if why in (Why.INTERNAL_ERROR, Why.TOO_LARGE):
            self.draft.forget(at)  # it may have taken the fact in before this went wrong
        if self.draft.dead_letter(at):
            self.outcomes["duplicate"] += 1
            return
        row = at.row("dead", at.delivery.body_hash(), at.delivery.event_id, at.delivery.event_type, why)
        if self._write(at, row, is_replay):
            self._send(at, row)

    def _write(self, at: Arrival, row: Row, is_replay: bool) -> bool:
        if is_replay:
            # An earlier release wrote no row here, and later offsets have theirs. It queues up again.
            self.draft.forget(at)
            self._hop(at, at.key, at.hop or _FORWARD)
            return False
        self.draft.add(at.partition, row)
        return True

    def _send(self, at: Arrival, row: Row) -> None:
        installation = self._installation
        self.draft.size += len(row.record) + len(row.delivery.body)
        if record := outputs.public_record(installation, at.partition, row):
            self._outputs.append((record,))
        if row.type == "claim":
            self._outputs.append(outputs.facts_for_claimant(installation, self._store, row))
            self._hop(at, row.name, Hop(HopKind.CLAIMED, at.key))
        elif row.type == "event" and at.key.count("/") == 2:
            self._outputs.append(outputs.fact_for_claimants(installation, row, self.draft.subject(at).claimants))

    def _resolve_dead_letter(self, at: Arrival) -> None:
        """An operator's replay is a hop under the dead letter's key. This one did not die again."""
        if self.draft.dead_letter(at) == "dead":
            self._hop(at, at.key, Hop(HopKind.RESOLVED))

    def _hop(self, at: Arrival, key: str, hop: Hop) -> None:
        self._outputs.append((records.outgoing(self._installation, key, at.delivery, hop),))
