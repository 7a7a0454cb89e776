"""One batch of input records, turned into rows and outputs. It reads the store, and neither writes nor waits.

Each step runs over the whole batch before the next: read, load, decide, index. One step's code fits in the CPU's caches
and all four do not, so this takes about a third less time than taking each record through them all.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, compress

from fiscalstream.kafka import records
from fiscalstream.kafka.installation import Installation
from fiscalstream.kafka.records import Hop, HopKind
from fiscalstream.kafka.sender import Outgoing
from fiscalstream.kafka.topics import partition_for
from fiscalstream.kafka.version_steps import floor_at
from fiscalstream.logs import RateLimitedLog
from fiscalstream.tffiscal.routing import key_for
from fiscalstream.tffiscal.values import UnreadableError, Why
from streams.processor import actions, dead_letters, events, imports, inputs, join, outputs, rederive
from streams.processor.checkpoint import recreated
from streams.processor.inputs import Input, InputRecord, read_input
from streams.processor.key_state import KeyState
from streams.processor.outcomes import Duplicate, Forward, Ignore, Outcome, Write
from streams.processor.write_batch import WriteBatch
from streams.store.entries import RowEntries, entries_of
from streams.store.row import READ_ERRORS, Row

_FORWARD = Hop(HopKind.FORWARD)
# The types of row that resolve a dead letter with the same body.
_TAKE_EFFECT = (
    *("event", "taken", "claim", "joined", "notice", "rederived"),
    *("voided", "issuer", "broadcast", "undone", "action", "action-undone"),
)
_log = RateLimitedLog()


def decide(record: InputRecord, state: KeyState, given: Input, batch: WriteBatch) -> Outcome:
    """Raises UnreadableError where the delivery must become a dead letter."""
    match given:
        case inputs.Event():
            fact = given.fact
            if fact.batch and imports.is_undone(record, batch, fact):
                return Ignore()
            if fact.batch and ("event", fact.event_id) in state.seen:  # it came in a way that cannot be undone
                return events.repeated(fact, state.seen["event", fact.event_id])
            if join.must_wait(record, state, fact, batch):
                return join.start_claim(record, state, fact)
            return events.apply_fact(record, state, fact, "event", fact.name)
        case inputs.Claim():
            return join.accept_claim(record, state, given.fact, given.claimant)
        case inputs.ClaimConfirmed():
            return join.finish_claim(record, state, given.fact)
        case inputs.KeyFact():
            return events.apply_fact(record, state, given.fact, "taken", f"{given.source} {given.fact.name}")
        case inputs.Notice():
            return events.apply_notice(record, state, given.address)
        case inputs.WrongKey():
            return Forward(given.key, _FORWARD)
        case inputs.Resolution():
            return dead_letters.resolve(record, state)
        case inputs.DeadLetterElsewhere():
            return dead_letters.note_elsewhere(record, state, given.source, is_open=given.is_open)
        case inputs.Rederive():
            return rederive.rederive(record, state)
        case inputs.RederiveProgress():
            return rederive.note_progress(record, given)
        case inputs.Holding():
            return join.note_holding(record, state, given.claimant, is_held=given.is_held)
        case inputs.BookEntry():
            return imports.keep_book_entry(record, state, given.report)
        case inputs.Broadcast():
            return imports.keep(record, state, "broadcast", given.name, given.kind)
        case inputs.Mark():
            return imports.mark(record, batch, given.type, given.name)
        case inputs.Undo():
            return imports.undo(record, state, given.batch)
        case inputs.Act():
            return actions.keep(record, state, given.action)
        case inputs.Unreadable():
            raise given.error


class Processor:
    def __init__(self, installation: Installation, batch: WriteBatch) -> None:
        self.batch = batch
        self.entries: dict[int, list[RowEntries]] = {}  # of the batch's rows
        self.counts: Counter[str] = Counter()
        self._installation, self._store = installation, batch.store
        self._outputs: list[Iterable[Outgoing]] = []
        self._announced: set[str] = set()  # blocks. Once in a batch is enough.

    def process(self, records: list[InputRecord]) -> int:
        """Returns how many it took before the batch was full, or 0 if a new processor must begin again.

        Bad input costs one dead letter. What this raises is bad I/O, and must end the process.
        """
        partitions, taken = self._installation.partitions, 0
        is_placed = [partition_for(record.key.encode(), partitions) == record.partition for record in records]
        for record in records:
            record.input = record.input or read_input(record)
        self.batch.load(compress(records, is_placed))
        while taken < len(records) and not (taken and self.batch.is_full):
            record = records[taken]
            if is_placed[taken]:
                self._apply(record)
            else:
                self._hop(record, record.key if record.hop else key_for(record.delivery), record.hop or _FORWARD)
            taken += 1
        return taken if self._index(records) else 0

    def _index(self, records: list[InputRecord]) -> bool:
        """Works out the rows' index entries: once a row is in the changelog, every restore would meet a fault in them.

        False if there was one. The first such record of each key is then marked unreadable.
        """
        faulty: set[str] = set()
        for partition, rows in self.batch.rows.items():
            found = self.entries[partition] = []
            for row in rows:
                try:
                    found.append(entries_of(row))
                except Exception as error:
                    if row.subject in faulty:
                        continue
                    if row.type == "dead" or isinstance(error, MemoryError):
                        raise
                    faulty.add(row.subject)
                    cause = next(one for one in records if (one.partition, one.offset) == (partition, row.offset))
                    cause.input = inputs.Unreadable(error)
        return not faulty

    def _apply(self, record: InputRecord) -> None:
        is_replay = record.offset <= self._store[record.partition].progress.last_offset
        if is_replay and (row := self.stored_row(record)):
            self.counts["replayed"] += 1
            self._send(record, row)
            return

        match outcome := self._outcome(record):
            case Write() if not is_replay:
                self.batch.rows[record.partition].append(outcome.row)
                self._send(record, outcome.row)
            case Write():
                # An earlier release wrote no row here, and later offsets have theirs, so it goes to the log's end.
                self.batch.discard_state(record)
                self._hop(record, record.key, record.hop or _FORWARD)
            case Forward():
                self._hop(record, outcome.key, outcome.hop)
                if outcome.hop.kind is not HopKind.CLAIM:
                    self._resolve_dead_letter(record, self.batch.state(record))
            case Duplicate():
                self.counts["duplicate"] += 1
                self._resolve_dead_letter(record, self.batch.state(record))
            case Ignore():
                self.counts["duplicate"] += record.hop is None

    def outputs(self) -> Iterator[Outgoing]:
        """To be sent in this order, and only once the rows are confirmed and stored."""
        return chain.from_iterable(self._outputs)

    def stored_row(self, record: InputRecord) -> Row | None:
        """The row that this very offset wrote before, if any. Raises if the offset now names another event."""
        store = self._store[record.partition]
        row = store.row_at(record.key, record.offset)
        if row.delivery.body != record.delivery.body if row else record.offset == store.progress.last_offset:
            topic, partition = self._installation.topics.deliveries, record.partition
            raise recreated(f"partition {partition} of {topic} now names another event at offset {record.offset}")
        return row

    def _outcome(self, record: InputRecord) -> Outcome:
        assert record.input
        state = self._state_to_change(record)
        size = state.size
        try:
            return decide(record, state, record.input, self.batch)
        except READ_ERRORS:
            raise
        except UnreadableError as error:
            why = error.why
        except Exception as error:
            why = Why.INTERNAL_ERROR
            _log.warn("A fault in the rules made a dead letter: please report it", error=error)
        if state.size != size:  # it took the row in before that went wrong
            self.batch.discard_state(record)
        return dead_letters.dead_letter(record, self._state_to_change(record), why)

    def _state_to_change(self, record: InputRecord) -> KeyState:
        state = self.batch.state(record)
        if steps := self._installation.steps:
            state.version_floor = floor_at(steps, record.partition, record.offset)
        return state

    def _send(self, record: InputRecord, row: Row) -> None:
        state = self.batch.state(record)
        self.batch.size += len(row.record) + len(row.delivery.body)
        self._outputs.append(outputs.of_row(self._installation, self._store[record.partition], row, state))
        if row.delivery.origin != "webhook" and (block := imports.block_to_announce(row, state)):
            self._announce(record, block)
        if state.dead_letters and row.type in _TAKE_EFFECT:
            self._resolve_dead_letter(record, state)

    def _announce(self, record: InputRecord, block: str) -> None:
        if block not in self._announced:
            self._announced.add(block)
            self._hop(record, block, Hop(HopKind.IMPORTED))

    def _resolve_dead_letter(self, record: InputRecord, state: KeyState) -> None:
        """The delivery has taken effect, or gone on to the key that now answers for it. An offset has only one row."""
        if dead_letters.is_open(record, state):
            self._hop(record, record.key, Hop(HopKind.RESOLVED))

    def _hop(self, record: InputRecord, key: str, hop: Hop) -> None:
        self._outputs.append((records.outgoing(self._installation, key, record.delivery, hop),))
