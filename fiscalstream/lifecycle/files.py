"""What the reports about one access key add up to: which files are its own, and what they prove.

As in an aggregate, every attribute is a maximum, a minimum or a union, so the order of reports cannot matter.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fiscalstream.lifecycle import facts
from fiscalstream.lifecycle.facts import Fact, Standing
from fiscalstream.lifecycle.reports import (
    Contents,
    EventImported,
    FileHeld,
    FileRefused,
    NoteImported,
    fingerprint,
)
from fiscalstream.times import from_millis, to_millis

Json = dict[str, Any]

_PATIENCE_MILLIS = 3_600_000  # with a failure that may pass
_STEPS = {
    "denied": facts.REJECTION,
    "authorized": facts.AUTHORIZATION,
    "canceled": facts.CANCELLATION,
    "substituted": facts.SUBSTITUTION,
}


class _ArchivedFile(NamedTuple):
    rank: tuple[object, ...]  # of two files for one slot, the higher is the key's
    file: Json  # in the shape of `fiscalstream.models.File`
    order: facts.Order
    fields: Json  # of the document, where no event gives them
    contents: Contents | None


@dataclass(slots=True)
class Files:
    """`has_results` is whether any event of TF Fiscal's gives the key a status."""

    shown: dict[str, _ArchivedFile] = field(default_factory=dict)  # the XML and the PDF
    notes: dict[str, _ArchivedFile] = field(default_factory=dict)  # imported ones, by what they prove
    # By test or not, type and sequence.
    events: dict[tuple[bool, str, int], _ArchivedFile] = field(default_factory=dict)
    tried: set[tuple[str, str]] = field(default_factory=set)  # kinds of file, each with a link's fingerprint
    # Of the XML's refusals: the first, when the first of them needs attention, and the last with its cause.
    refused: tuple[int, int, tuple[int, str]] | None = None

    def add(self, fact: Fact) -> None:
        match report := fact.report:
            case FileHeld():
                self.tried.add((report.file, report.link))
                _keep(self.shown, report.file, _archived(fact, report, {"kind": report.file}, {}, report.contents))
            case FileRefused():
                self._refuse(report, to_millis(fact.received_at))
            case NoteImported(contents=contents):
                held = _archived(fact, report, {"kind": "xml"}, fact.fields, contents)
                _keep(self.shown, "xml", held)
                if contents.status:
                    _keep(self.notes, contents.status, held)
            case EventImported():
                file: Json = {"kind": "event", "signature": report.signature, "proves": report.effect}
                file |= {"event_type": report.event_type, "sequence": report.sequence}
                slot = report.is_test, report.event_type, report.sequence
                _keep(self.events, slot, _archived(fact, report, file, fact.fields, None))

    def is_test(self, *, has_results: bool) -> bool:
        """The note's own XML decides. Without it, a test event cannot make a test of a note that TF Fiscal told of."""
        if (xml := self.shown.get("xml")) and xml.contents:
            return xml.contents.is_test
        return not has_results and bool(self.events) and all(is_test for is_test, _, _ in self.events)

    def standing(self, *, has_results: bool) -> Standing | None:
        """The latest stage that an imported file proves. A download changes no status: its event has done that."""
        steps = ((_STEPS.get(held.file["proves"]), held.order) for held in self._proofs(has_results))
        return max(((step.stage, order, step) for step, order in steps if step), default=None)

    def fields(self, *, has_results: bool) -> Json:
        """The fields that imported files give. They count only where no event gives them."""
        found: Json = {}
        for held in sorted(self._proofs(has_results), key=lambda held: held.rank):
            found |= held.fields
        return found

    def described(self, document: Json, *, has_results: bool) -> Json:
        """The document's fields that tell of files. It must have its status and its links already."""
        held = [self.shown[kind] for kind in ("xml", "pdf") if kind in self.shown] + self._events(has_results)
        links = [(kind, document[f"{kind}_url"]) for kind in ("xml", "pdf")]
        tried = [kind for kind, url in links if url and (kind, fingerprint(url, document["status"])) in self.tried]
        found: Json = {"files": [one.file for one in held], "tried_links": tried}
        if xml := self.shown.get("xml"):
            if said := xml.contents:
                found |= {"total": said.total, "taxes": said.taxes, "direction": said.direction}
                found["issuer_name"] = said.issuer_name
        elif self.refused and document["xml_url"]:
            since, due, (_, why) = self.refused
            found["xml_missing"] = {"why": why, "since": from_millis(since), "due_at": from_millis(due)}
        return found

    def _refuse(self, report: FileRefused, at: int) -> None:
        if report.is_final:
            self.tried.add((report.file, report.link))
        if report.file == "xml":
            # A host that is not allowed needs an operator at once, although its link is tried again once it is allowed.
            due = at if report.is_final or report.why == "host_not_allowed" else at + _PATIENCE_MILLIS
            first, first_due, last = self.refused or (at, due, (at, report.why))
            self.refused = min(first, at), min(first_due, due), max(last, (at, report.why))

    def _events(self, has_results: bool) -> list[_ArchivedFile]:
        """Those of the note's own environment: a test's cancellation does not cancel a real note."""
        is_test = bool(self.events) and self.is_test(has_results=has_results)
        return [self.events[slot] for slot in sorted(self.events) if slot[0] == is_test]

    def _proofs(self, has_results: bool) -> list[_ArchivedFile]:
        return [*self.notes.values(), *self._events(has_results)]


def best_of(files: Iterable[Json]) -> list[Json]:
    """From the files that several documents list for one key, the list that one document would have."""
    ranked = sorted(files, key=lambda file: (*_worth(file), file["sha256"]))
    best = {
        (file["kind"] == "event", file["kind"] == "pdf", file["event_type"], file["sequence"]): file for file in ranked
    }
    return [best[slot] for slot in sorted(best)]


def trust(signature: str | None) -> int:
    """A file whose signature is broken never replaces an intact one."""
    return {"intact": 2, "unsigned": 1}.get(signature or "", 0)


def _worth(file: Json) -> tuple[int, bool]:
    return trust(file["signature"]), file["proves"] is not None


def _archived(
    fact: Fact, report: FileHeld | NoteImported | EventImported, about: Json, fields: Json, contents: Contents | None
) -> _ArchivedFile:
    """Among equally good files, the latest download wins. Imports do not rank by time, so a rerun changes nothing.

    Of two reports of one file the later counts, since the app's environment may have been corrected.
    """
    file: Json = {"kind": None, "sha256": report.sha256, "size": report.size}
    file |= {"signature": contents and contents.signature, "proves": contents and contents.status}
    file |= {"event_type": None, "sequence": None} | about
    received = to_millis(fact.received_at)
    downloaded = (received,) if isinstance(report, FileHeld) else ()
    rank = (*_worth(file), downloaded, report.sha256, received, fact.order)
    return _ArchivedFile(rank, file, fact.order, fields, contents)


def _keep(slots: dict[Any, _ArchivedFile], slot: object, held: _ArchivedFile) -> None:
    if slot not in slots or held.rank > slots[slot].rank:
        slots[slot] = held
