"""All that matters of the facts under one access key.

Every attribute is a maximum or a union, so adding facts commutes and repeating one changes nothing.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

from fiscalstream.lifecycle import facts, links, verdicts
from fiscalstream.lifecycle.codes import Meaning
from fiscalstream.lifecycle.facts import Fact, Standing
from fiscalstream.lifecycle.files import Files

Sources = dict[str, Fact]  # for each field, the latest fact that gives it


@dataclass(slots=True)
class Aggregate:
    best: Standing | None = None
    sources: Sources = field(default_factory=dict)
    only_fact: Fact | None = None  # while one is the source of every field, as in most documents
    rejection_sources: Sources = field(default_factory=dict)
    latest_by_stage: dict[int, datetime] = field(default_factory=dict)
    has_issue_result: bool = False  # a result object other than a rejection
    is_denied: bool = False
    refused: bool = False
    possibly_canceled: bool = False
    verdict: Fact | None = None
    files: Files | None = None
    imported_links: links.Imported | None = None

    def add(self, fact: Fact) -> None:
        if fact.verification and (self.verdict is None or verdicts.weight(fact) > verdicts.weight(self.verdict)):
            self.verdict = fact
        step = fact.step
        if step is None:
            if fact.report:
                self.files = self.files or Files()
                self.files.add(fact)
            return
        standing = step.stage, fact.order, step
        if self.best is None or standing > self.best:
            self.best = standing
        self._saw(step.stage, fact.order[0])
        if step is facts.REJECTION:
            _keep_later(self.rejection_sources, dict.fromkeys(fact.fields, fact))
            self.is_denied |= fact.meaning is Meaning.DENIED
            return
        given = dict.fromkeys(fact.fields, fact)
        if fact.batch:
            self.imported_links = links.union(self.imported_links or {}, links.of_import(fact))
            given = {name: fact for name in given if name not in links.LINKS}
        if self.sources or fact.batch:
            self.only_fact = None
            _keep_later(self.sources, given)
        else:
            self.only_fact, self.sources = fact, given
        self.has_issue_result |= not fact.by_key
        if step is facts.CANCEL_REFUSAL:
            self.refused = True
            self.possibly_canceled |= fact.meaning is Meaning.MAY_BE_CANCELED

    @property
    def verification(self) -> dict[str, Any] | None:
        return self.verdict.verification if self.verdict else None

    def standing(self) -> Standing | None:
        """Of the winning fact. While the verdict that counts is `validated`, the key is at least authorized.

        An imported file wins only by a later stage, so it never hides a request to cancel or a refusal.
        """
        best, verdict = self.best, self.verdict
        if self.files and (proven := self._proven()) and (best is None or best[0] < proven[0]):
            best = proven
        if verdict and verdicts.is_validated(verdict.verification) and (best is None or best[0] < facts.AUTHORIZED):
            return facts.AUTHORIZED, verdict.order, facts.AUTHORIZATION
        return best

    def uses_number(self) -> bool:
        """Whether there is evidence of issue: offline, authorized, canceled, substituted or denied."""
        return (
            self.has_issue_result
            or self.is_denied
            or facts.CANCELED in self.latest_by_stage
            or verdicts.proves_issue(self.verification)
            or self._proven() is not None
        )

    def joined(self, keyless: "Aggregate") -> "Aggregate":
        """A new aggregate that also counts facts which came without a key. Those are never rejections."""
        both = replace(
            self,
            best=max(filter(None, (self.best, keyless.best))),
            sources=dict(self.sources),
            only_fact=None,
            latest_by_stage=dict(self.latest_by_stage),
            has_issue_result=True,
            refused=self.refused or keyless.refused,
            possibly_canceled=self.possibly_canceled or keyless.possibly_canceled,
            imported_links=links.union(self.imported_links or {}, keyless.imported_links or {}),
        )
        _keep_later(both.sources, keyless.sources)
        for stage, time in keyless.latest_by_stage.items():
            both._saw(stage, time)
        return both

    def fields(self) -> dict[str, Any]:
        """Imported files give only those that no event does."""
        found = self._from_events()
        if self.imported_links:
            found |= links.newer(self.imported_links, self.sources)
        if self.files:
            given = {name: value for name, value in found.items() if value is not None}
            return self.files.fields(has_results=self.best is not None) | given
        return found

    def _proven(self) -> Standing | None:
        return self.files.standing(has_results=self.best is not None) if self.files else None

    def _from_events(self) -> dict[str, Any]:
        """Each field's latest known value. Rejections give none to a key that a later stage's result describes."""
        sources = self.sources
        if not self.rejection_sources:
            return dict(self.only_fact.fields) if self.only_fact else _values(sources)
        standing = self.standing()
        if standing and standing[0] == facts.REJECTED:
            sources = dict(sources)
            _keep_later(sources, self.rejection_sources)
        elif not self.has_issue_result:  # only events that name the key got it past its rejection
            return _values(self.rejection_sources) | {"reason": None} | self._authorization() | _values(sources)
        return _values(sources)

    def _authorization(self) -> dict[str, Any]:
        said = self.verification or {}
        return {"authorized_at": said.get("authorized_at"), "authorization_protocol": said.get("protocol")}

    def _saw(self, stage: int, time: datetime) -> None:
        if time >= self.latest_by_stage.get(stage, time):
            self.latest_by_stage[stage] = time


def _values(sources: Sources) -> dict[str, Any]:
    return {name: fact.fields[name] for name, fact in sources.items()}


def _keep_later(sources: Sources, more: Sources) -> None:
    for name, fact in more.items():
        if name not in sources or fact.order > sources[name].order:
            sources[name] = fact
