"""What an import has found."""

from collections import Counter
from dataclasses import dataclass, field

from fiscalstream.xmlfiles import Event, Note, VoidedRange


@dataclass
class Summary:
    """Counts what was read, whether or not it was known already."""

    good_lines: int = 0
    bad_lines: int = 0
    notes: int = 0
    cancellations: int = 0
    corrections: int = 0
    voided_ranges: int = 0
    broken_signatures: int = 0
    unsigned: int = 0
    test_environment: int = 0
    bad_files: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    """By one of `xmlfiles.CAUSES`, or by the name of a format."""
    notes_by_issuer: Counter[str] = field(default_factory=Counter)
    issuers_with_results: set[str] = field(default_factory=set)

    @property
    def from_xml(self) -> int:
        return self.notes + self.cancellations + self.corrections + self.voided_ranges

    def count(self, found: Note | Event | VoidedRange) -> None:
        match found:
            case Note():
                self.notes += 1
                self.notes_by_issuer[found.issuer_tax_id] += 1
            case Event(effect="corrected"):
                self.corrections += 1
            case Event():
                self.cancellations += 1
            case VoidedRange():
                self.voided_ranges += 1
        self.broken_signatures += found.signature == "broken"
        self.unsigned += found.signature == "unsigned"
        self.test_environment += found.is_test

    def suppliers(self, own_issuers: set[str]) -> dict[str, int]:
        """The number of notes of each issuer that is not the company, the largest first."""
        own = own_issuers | self.issuers_with_results
        return {issuer: notes for issuer, notes in self.notes_by_issuer.most_common() if issuer not in own}
