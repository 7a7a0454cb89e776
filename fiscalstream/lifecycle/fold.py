"""A document as the fold of its facts: the same for any order and any repetition of them.

One id can be sent again under a new access key, so facts are tallied per key and the document
shows the best key. Adding a fact takes constant time; `state` takes time for each key that
used up a number, and none for rejected attempts.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

from fiscalstream import subjects
from fiscalstream.lifecycle import facts
from fiscalstream.lifecycle.facts import Fact, Order
from fiscalstream.lifecycle.fields import BLANK, State, describe
from fiscalstream.lifecycle.tally import Tally
from fiscalstream.vendor import access_key

_MAY_BE_AUTHORIZED = {"204", "539"}  # rejections that mean SEFAZ already holds the number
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
    own_best: tuple[int, Order, facts.Step]
    key: str
    step: facts.Step
    tally: Tally


class DocumentFold:
    """A document that results name by kind, company and id."""

    def __init__(self, subject: str, app: str, kind: str, company_id: str, document_id: str) -> None:
        self._blank = dict(BLANK, subject=subject, app=app, kind=kind, company_id=company_id, id=document_id)
        self._tallies: dict[str, Tally] = {}
        self._used: set[str] = set()  # keys with any fact but a rejection
        self._keyless: Tally | None = None  # facts without a key, from the authorized stage on
        self._lone_offline: Fact | None = None  # the latest offline fact without a key
        self._latest_rejection: Fact | None = None
        self._possibly_authorized = False
        self._claimed: set[str] = set()
        self._unclaimed: dict[str | None, list[Fact]] = {}

    def add(self, fact: Fact) -> None:
        """A fact that came by access key counts only once a result has claimed that key."""
        key, step = fact.key, fact.step
        if fact.by_key and key not in self._claimed:
            self._unclaimed.setdefault(key, []).append(fact)
            return
        if step is facts.REJECTION:
            self._latest_rejection = _later(self._latest_rejection, fact)
            self._possibly_authorized |= fact.fields.get("reason", {}).get("code") in _MAY_BE_AUTHORIZED
        if key:
            if key not in self._tallies:
                self._tallies[key] = Tally()
            self._tallies[key].add(fact)
            if step is not facts.REJECTION:
                self._used.add(key)
            if claims_key(self._blank["kind"], fact):
                self._claimed.add(key)
                for waiting in self._unclaimed.pop(key, ()):
                    self.add(waiting)
        elif step is facts.ISSUED_OFFLINE:
            self._lone_offline = _later(self._lone_offline, fact)
        elif step is not facts.REJECTION:
            self._keyless = self._keyless or Tally()
            self._keyless.add(fact)

    def state(self) -> State | None:
        """The public document without `version` and its two times. None before the first result."""
        used = [self._candidate(key, self._tallies[key]) for key in self._used]
        is_plain = not (self._keyless or self._lone_offline or self._latest_rejection)
        shown = max(used if is_plain else [*used, *self._unnumbered(used)], default=None)
        if shown is None:
            return None
        others = [candidate for candidate in used if candidate is not shown]
        flags = []
        if others and sum(candidate.step.stage in _LIVE for candidate in used) > 1:
            flags.append("multiple_live_keys")
        if self._possibly_authorized and shown.step is facts.REJECTION:
            flags.append("possibly_authorized")
        state = describe(self._blank, shown.step.status, shown.key or None, shown.tally, flags)
        if others:
            state["other_keys"] = sorted(map(_other_key, others), key=itemgetter("access_key"))
        return state

    def _unnumbered(self, used: list[_Candidate]) -> Iterator[_Candidate]:
        """What could be shown besides the keys that used up a number."""
        if self._keyless and all(candidate.step is facts.REJECTION for candidate in used):
            yield self._candidate("", self._keyless)
        for fact in (self._lone_offline, self._latest_rejection):
            if fact and fact.key not in self._used:
                tally = self._tallies[fact.key] if fact.key else Tally()
                tally.add(fact)
                yield self._candidate(fact.key or "", tally)

    def _candidate(self, key: str, tally: Tally) -> _Candidate:
        own_best = tally.best
        assert own_best is not None
        if key and self._keyless and own_best[0] != facts.REJECTED:
            tally = tally.joined(self._keyless)
        stage, winning, step = tally.best or own_best
        return _Candidate(_PREFERENCE[stage], winning, own_best, key, step, tally)


class KeyFold:
    """A key-only document: an NF-e known by its access key alone."""

    def __init__(self, app: str, key: str) -> None:
        self._blank = dict(BLANK, subject=subjects.of_key(app, key), app=app, kind="nfe", access_key=key)
        self._key = key if access_key.is_well_formed("nfe", key) else None
        if self._key:
            _, self._blank["series"], self._blank["number"] = access_key.numbering(key)
        self._tally = Tally()

    def add(self, fact: Fact) -> None:
        self._tally.add(fact)

    def state(self) -> State:
        verification = self._tally.verdict and self._tally.verdict.verification
        is_validated = verification and verification["verdict"] == "validated"
        status = "canceled" if self._tally.best else "authorized" if is_validated else "unknown"
        return describe(self._blank, status, self._key, self._tally, [])


def claims_key(kind: str, fact: Fact) -> bool:
    """Whether the fact makes its document take over what is known of its access key."""
    is_past_rejection = fact.step is not None and fact.step.stage >= facts.AUTHORIZED
    return kind == "nfe" and not fact.by_key and fact.key is not None and is_past_rejection


def merged(document: State, claimant: str) -> State:
    """A key-only document's last state, once `claimant` has taken over its facts."""
    return document | {"status": "merged", "clearance": "hold", "merged_into": claimant}


def _other_key(other: _Candidate) -> State:
    known = other.tally.fields().get
    return {"access_key": other.key, "number": known("number"), "series": known("series"), "status": other.step.status}


def _later(known: Fact | None, fact: Fact) -> Fact:
    return fact if known is None or fact.order > known.order else known
