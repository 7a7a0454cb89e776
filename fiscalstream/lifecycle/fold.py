"""A document as the fold of its facts: the same for any order and any repetition of them.

One id can be sent again under a new access key, so facts are aggregated per key and the document
shows the best key. Adding a fact takes constant time; `state` takes time for each key that
used up a number, and none for rejected attempts.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from fiscalstream import limits
from fiscalstream.lifecycle import facts, verdicts
from fiscalstream.lifecycle.aggregate import Aggregate
from fiscalstream.lifecycle.codes import Meaning
from fiscalstream.lifecycle.facts import Fact, Order, Standing
from fiscalstream.lifecycle.fields import BLANK_OTHER_KEY, State, describe
from fiscalstream.subjects import DocumentSubject, KeySubject
from fiscalstream.tffiscal import access_key

# Raise it with any change that makes other documents of the same events. Workers then derive stored ones again.
RULES_VERSION = 2

_PREFERENCE = {
    facts.AUTHORIZED: 3,
    facts.OFFLINE: 2,
    facts.CANCELED: 1,
    facts.SUBSTITUTED: 1,
    facts.REJECTED: 0,
}
_LIVE = (facts.OFFLINE, facts.AUTHORIZED)


class _Candidate(NamedTuple):
    """Something that the document could show. The greatest is shown; no two tie up to `key`."""

    preference: int
    winning: Order
    own_best: Standing
    key: str
    step: facts.Step
    aggregate: Aggregate


class DocumentFold:
    """A document that results name by kind, company and id."""

    def __init__(self, name: str, subject: DocumentSubject) -> None:
        app, kind, company_id, document_id = subject
        self._names: State = {"subject": name, "app": app, "kind": kind, "company_id": company_id, "id": document_id}
        self._aggregates: dict[str, Aggregate] = {}
        self._used: set[str] = set()  # keys that used up a number
        self._keyless: Aggregate | None = None  # facts without a key, from the authorized stage on
        self._lone_offline: Fact | None = None  # the latest offline fact without a key
        self._latest_rejection: Fact | None = None
        self._is_number_taken = False  # some rejection says that SEFAZ holds the number, under whatever key
        self._duplicates: dict[str, Fact] = {}  # by key, the latest rejection which says that SEFAZ holds that key
        self._claimed: set[str] = set()
        self._waiting: dict[str | None, list[Fact]] = {}  # facts of keys that are not claimed yet

    def add(self, fact: Fact, *, claims: bool = True) -> None:
        """A fact that came by access key counts only once a result has claimed that key."""
        key, step = fact.key, fact.step
        if fact.by_key and key not in self._claimed:
            self._waiting.setdefault(key, []).append(fact)
            return
        if step is facts.REJECTION:
            self._latest_rejection = _later(self._latest_rejection, fact)
            if key and fact.meaning is Meaning.KEY_EXISTS:
                self._duplicates[key] = _later(self._duplicates.get(key), fact)
            elif fact.meaning in (Meaning.KEY_EXISTS, Meaning.NUMBER_EXISTS):
                self._is_number_taken = True
        if key:
            aggregate = self._aggregates.get(key)
            if aggregate is None:
                aggregate = self._aggregates[key] = Aggregate()
            aggregate.add(fact)
            if aggregate.uses_number():
                self._used.add(key)
            else:
                self._used.discard(key)
            if claims and names_key(fact):
                self.claim(key)
        elif step is facts.ISSUED_OFFLINE:
            self._lone_offline = _later(self._lone_offline, fact)
        elif step is not facts.REJECTION:
            self._keyless = self._keyless or Aggregate()
            self._keyless.add(fact)

    def claim(self, key: str) -> None:
        """Lets the facts that came by this key count. A result must have named it."""
        self._claimed.add(key)
        for waiting in self._waiting.pop(key, ()):
            self.add(waiting)

    def names(self, key: str) -> bool:
        """Whether some result has named the key."""
        return key in self._aggregates and self._aggregates[key].best is not None

    def unclaimed_keys(self) -> set[str]:
        """The keys that an NF-e's results named under earlier rules, which made no claim for them."""
        return (
            set(filter(self.names, self._aggregates.keys() - self._claimed)) if self._names["kind"] == "nfe" else set()
        )

    def has_room_for(self, fact: Fact) -> bool:
        """False if the fact would use up a number under one key more than an id may have."""
        if len(self._used) < limits.KEYS_PER_DOCUMENT or fact.key is None or fact.key in self._used:
            return True
        alone = Aggregate()
        alone.add(fact)
        return not alone.uses_number()

    def state(self) -> State | None:
        """The public document without `version` and its two times. None before the first result."""
        is_plain = not (self._keyless or self._lone_offline or self._latest_rejection)
        if is_plain and len(self._used) == 1:  # nearly always: there is nothing to choose from
            (key,) = self._used
            if standing := self._aggregates[key].standing():
                return describe(self._names, standing[2].status, key, self._aggregates[key], [])
        used = [self._candidate(key, self._aggregates[key]) for key in self._used]
        shown = max(used if is_plain else [*used, *self._unnumbered(used)], default=None)
        if shown is None:
            return None
        others = [candidate for candidate in used if candidate is not shown]
        flags = []
        if others and sum(candidate.step.stage in _LIVE for candidate in used) > 1:
            flags.append("multiple_live_keys")
        if shown.step is facts.REJECTION and self._is_possibly_authorized():
            flags.append("possibly_authorized")
        state = describe(self._names, shown.step.status, shown.key or None, shown.aggregate, flags)
        if others:
            state["other_keys"] = sorted(map(self._other_key, others), key=itemgetter("access_key"))
        return state

    def _unnumbered(self, used: list[_Candidate]) -> Iterator[_Candidate]:
        """What could be shown besides the keys that used up a number."""
        if self._keyless and all(candidate.step is facts.REJECTION for candidate in used):
            yield self._candidate("", self._keyless)
        for fact in (self._lone_offline, self._latest_rejection):
            if fact and fact.key not in self._used:
                aggregate = self._aggregates[fact.key] if fact.key else Aggregate()
                aggregate.add(fact)
                yield self._candidate(fact.key or "", aggregate)

    def _candidate(self, key: str, aggregate: Aggregate) -> _Candidate:
        own_best = aggregate.standing()
        assert own_best is not None
        winner = own_best
        if key and self._keyless and own_best[0] != facts.REJECTED:
            aggregate = aggregate.joined(self._keyless)
            winner = aggregate.standing() or own_best
        stage, winning, step = winner
        return _Candidate(_PREFERENCE[stage], winning, own_best, key, step, aggregate)

    def _is_possibly_authorized(self) -> bool:
        """A rejection as a duplicate is settled by a later check that does not find that very key."""
        for key, rejection in self._duplicates.items():
            verdict = self._aggregates[key].verdict
            if not (verdict and verdicts.is_not_found(verdict.verification) and verdict.order[0] >= rejection.order[0]):
                return True
        return self._is_number_taken

    def _other_key(self, other: _Candidate) -> State:
        described = describe(self._names, other.step.status, other.key, other.aggregate, [])
        return {name: described[name] for name in BLANK_OTHER_KEY}


class KeyFold:
    """A key-only document: one that is known by its access key alone."""

    def __init__(self, name: str, subject: KeySubject) -> None:
        app, kind, key = subject
        self._names: State = {"subject": name, "app": app, "kind": kind, "access_key": key}
        self._key = key if access_key.is_well_formed(kind, key) else None
        if self._key:
            _, series, self._names["number"] = access_key.numbering(key)
            self._names["series"] = series or None
        self._aggregate = Aggregate()

    def add(self, fact: Fact, *, claims: bool = True) -> None:
        self._aggregate.add(fact)

    def state(self) -> State | None:
        """None before the first fact."""
        standing = self._aggregate.standing()
        if standing is None and not (self._aggregate.verdict or self._aggregate.files):
            return None
        return describe(self._names, standing[2].status if standing else "unknown", self._key, self._aggregate, [])


def fold_for(name: str, subject: DocumentSubject | KeySubject) -> DocumentFold | KeyFold:
    return DocumentFold(name, subject) if isinstance(subject, DocumentSubject) else KeyFold(name, subject)


def names_key(fact: Fact) -> bool:
    """Whether the fact is a result with an access key, which lets its document take over what is known of that key."""
    return fact.key is not None and not (fact.by_key or fact.report)


def claims_key(kind: str, fact: Fact) -> bool:
    """Whether the fact always claims its key, as an NF-e's does.

    A document of another kind claims its key only where imported files may be waiting.
    """
    return kind == "nfe" and names_key(fact)


def merged(document: State, claimant: str) -> State:
    """A key-only document's last state, once `claimant` has taken over its facts."""
    return document | {"status": "merged", "clearance": "hold", "merged_into": claimant}


def _later(known: Fact | None, fact: Fact) -> Fact:
    return fact if known is None or fact.order > known.order else known
