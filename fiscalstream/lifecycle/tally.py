"""All that matters of the facts under one access key.

Every attribute is a maximum or a union, so adding facts commutes and repeating one changes nothing.
"""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from fiscalstream.lifecycle import facts
from fiscalstream.lifecycle.facts import Fact, Order, Step

_MAY_BE_CANCELED = {"218", "420", "573"}  # refusals that mean "already canceled" or "already asked"

Sources = dict[str, Fact]  # for each field, the latest fact that gives it


@dataclass(slots=True)
class Tally:
    # The winning fact: its stage, its order and its row of the lifecycle.
    best: tuple[int, Order, Step] | None = None
    sources: Sources = field(default_factory=dict)
    rejection_sources: Sources = field(default_factory=dict)
    latest_by_stage: dict[int, datetime] = field(default_factory=dict)
    refused: bool = False
    possibly_canceled: bool = False
    verdict: Fact | None = None

    def add(self, fact: Fact) -> None:
        if fact.verification and (self.verdict is None or _weight(fact) > _weight(self.verdict)):
            self.verdict = fact
        step = fact.step
        if step is None:
            return
        standing = step.stage, fact.order, step
        if self.best is None or standing > self.best:
            self.best = standing
        self._saw(step.stage, fact.order[0])
        sources = self.rejection_sources if step is facts.REJECTION else self.sources
        _keep_later(sources, dict.fromkeys(fact.fields, fact))
        if step is facts.CANCEL_REFUSAL:
            self.refused = True
            self.possibly_canceled |= fact.fields.get("cancel_refusal", {}).get("code") in _MAY_BE_CANCELED

    def joined(self, keyless: "Tally") -> "Tally":
        """A new tally that also counts facts which came without a key. Those are never rejections."""
        both = Tally(
            max(filter(None, (self.best, keyless.best))),
            dict(self.sources),
            self.rejection_sources,
            dict(self.latest_by_stage),
            self.refused or keyless.refused,
            self.possibly_canceled or keyless.possibly_canceled,
            self.verdict,
        )
        _keep_later(both.sources, keyless.sources)
        for stage, time in keyless.latest_by_stage.items():
            both._saw(stage, time)
        return both

    def fields(self) -> dict[str, Any]:
        """Each field's latest known value. Rejections lend none to a key that got past them."""
        sources = self.sources
        if self.best and self.best[0] == facts.REJECTED:
            sources = dict(sources)
            _keep_later(sources, self.rejection_sources)
        return {name: fact.fields[name] for name, fact in sources.items()}

    def _saw(self, stage: int, time: datetime) -> None:
        if time >= self.latest_by_stage.get(stage, time):
            self.latest_by_stage[stage] = time


def _keep_later(sources: Sources, more: Sources) -> None:
    if not sources:
        sources.update(more)
        return
    for name, fact in more.items():
        if name not in sources or fact.order > sources[name].order:
            sources[name] = fact


def _weight(fact: Fact) -> tuple[bool, datetime, bool, Order]:
    """A platform error judges nothing; otherwise the latest verdict counts, and a rejection wins a tie."""
    verdict = (fact.verification or {})["verdict"]
    return verdict != "error", fact.order[0], verdict == "rejected", fact.order
