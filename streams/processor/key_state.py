"""What the processor knows of one Kafka key, gathered from the key's rows."""

from collections import OrderedDict
from collections.abc import Iterable

from fiscalstream import limits, subjects
from fiscalstream.delivery import Delivery
from fiscalstream.kafka.records import HopKind
from fiscalstream.lifecycle import events
from fiscalstream.lifecycle.facts import Fact, Undone
from fiscalstream.lifecycle.fields import State, with_unreadable_event, withdrawn
from fiscalstream.lifecycle.fold import DocumentFold, KeyFold, fold_for, merged, names_key
from fiscalstream.lifecycle.reports import EventImported, NoteImported
from fiscalstream.times import from_millis
from streams.store.row import Row, RowType

_WORTH_CACHING = 8  # rows. A smaller state is quicker to fold again than to cache.
_CACHED_ROWS = limits.EVENTS_PER_DOCUMENT * 3 // 2


class KeyState:
    def __init__(self, key: str, rows: Iterable[Row] = ()) -> None:
        self.subject = subjects.parse(key)
        self.fold = self.subject and fold_for(key, self.subject)
        self.seen: dict[tuple[RowType, str], str | None] = {}  # each event's row, and the status that it states
        self.pending: dict[str, Delivery] = {}  # results that wait for the answer to a claim, by event id
        self.claimants: list[tuple[int, str]] = []  # of an access key, each after its row's offset
        self.released: set[str] = set()  # those of them whose results no longer name it
        self.claimed: set[str] = set()  # of a document: the access keys that have answered its claim
        self.undone = Undone()
        self.dead_letters: dict[str, bool] = {}  # by body hash: whether it is still open
        self.unreadable: set[str] = set()  # the open dead letters of other keys that name this subject
        self.actions: dict[str, bool] = {}  # by id: whether it stands
        self.last: State | None = None  # as last published, whatever today's rules would make of it
        self.version_floor = 0  # what the next version must be above, after a restore
        self.size = 0  # in rows, of which a large one counts as several
        self._key = key
        self._facts: list[Fact] = []  # to be folded again when a batch is undone
        self._fault: Exception | None = None
        published = None
        for row in rows:
            try:
                self.apply(row)
            except Exception as fault:  # a bug in the rules must affect only this key's events
                self._fault = fault
            published = row if row.record else published
        self.last = published.document() if published else None

    def apply(self, row: Row) -> None:
        fact = row.fact()
        self.size += 1 + len(row.delivery.body) // 4096
        match row.type:
            case "event" | "taken" | "notice":
                self.seen[row.type, row.name] = fact.claim if fact else None
                if self.pending and row.type == "event":
                    self.pending.pop(row.name, None)
                if fact and self.fold:
                    if row.hop is not None and row.hop.kind is HopKind.CLAIMED and fact.key and names_key(fact):
                        self.claimed.add(fact.key)
                    self._facts.append(fact)
                    self._fold_in(fact)
            case "pending":
                self.pending[row.name] = row.delivery
            case "claim":
                self.seen[row.type, row.name] = None
                self.claimants.append((row.offset, row.name))
            case "joined" if isinstance(self.fold, DocumentFold):
                self.claimed.add(row.name)
                if self.fold.names(row.name):
                    self.fold.claim(row.name)
            case "released":
                self.released.add(row.name)
            case "reclaimed":
                self.released.discard(row.name)
            case "undone":
                self.undone.add(row.name, row.delivery.received_at)
                self.fold = self.subject and fold_for(self._key, self.subject)
                for earlier in self._facts:
                    self._fold_in(earlier)
            case "voided" | "issuer" | "broadcast":
                self.seen[row.type, row.name] = None
            case "dead" | "resolved":
                self.dead_letters[row.name] = row.type == "dead"
            case "unreadable":
                self.unreadable.add(row.name)
            case "readable":
                self.unreadable.discard(row.name)
            case "action" | "action-undone":
                self.actions[row.name] = row.type == "action"

    def _fold_in(self, fact: Fact) -> None:
        if self.fold and not (fact.batch and self.undone.covers(fact.batch, fact.received_at)):
            self.fold.add(fact, claims=fact.key in self.claimed)

    def has_imported(self, fact: Fact) -> bool:
        """Whether another run has brought the same event."""
        return any(earlier.event_id == fact.event_id for earlier in self._facts)

    @property
    def holder(self) -> str | None:
        """Of an access key: the document that has taken it over."""
        return next((claimant for _, claimant in self.claimants if claimant not in self.released), None)

    @property
    def is_held(self) -> bool:
        """Whether an open dead letter names this subject."""
        return bool(self.unreadable) or any(self.dead_letters.values())

    def document(self) -> State | None:
        """By today's rules. None where there is nothing to publish."""
        last = self.last
        if self.claimants and (holder := self.holder):
            return merged(last, holder) if last and last["status"] != "withdrawn" else None
        if self._fault:
            raise self._fault
        is_new_key = type(self.fold) is KeyFold and last is None and not self.claimants
        if is_new_key and all(map(_expects_a_claim, self._facts)):
            return None
        document = self.fold.state() if self.fold else None
        if document is None and last and self.undone:
            document = withdrawn(last)
        return with_unreadable_event(document) if document and self.is_held else document

    def publish(self, row: Row, document: State | None, cause: events.Cause | None = None) -> None:
        """Attaches the next version's record to the row, if `document` differs from the last version.

        By default the row itself is named as the cause.
        """
        if document is None:
            return
        cause = cause or events.Cause(row.event_id, row.event_type, row.delivery.origin)
        written_at = from_millis(row.written_at)
        if record := events.next_version(self.last, document, cause, row.delivery, written_at, self.version_floor):
            row.record = record
            row.parsed = self.last = document


def _expects_a_claim(fact: Fact) -> bool:
    """Whether it is the file of a note that is known under its id, which needs no key-only document meanwhile."""
    return isinstance(fact.report, NoteImported | EventImported) and fact.report.is_known


class StateCache:
    """Keeps the most recently used large states between batches, so that an event costs no more for their size."""

    def __init__(self) -> None:
        self._states: OrderedDict[str, KeyState] = OrderedDict()
        self._size = 0

    def take(self, key: str) -> KeyState | None:
        """Removes the state from the cache, so that the changes of a batch that then fails are never seen."""
        state = self._states.pop(key, None)
        self._size -= state.size if state else 0
        return state

    def keep(self, confirmed: dict[str, KeyState]) -> None:
        for key, state in confirmed.items():
            if state.size >= _WORTH_CACHING:
                self._states[key] = state
                self._size += state.size
        while self._size > _CACHED_ROWS and len(self._states) > 1:
            self.take(next(iter(self._states)))
