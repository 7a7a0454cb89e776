"""What `import` prints when it ends."""

from collections.abc import Iterator
from typing import NamedTuple

from fiscalstream import tax_ids
from fiscalstream.importing.summary import Summary
from fiscalstream.xmlfiles import CAUSES
from fiscalstream_cli.output import counted

_SUPPLIERS_SHOWN = 5
_COUNTS = (
    *("good_lines", "bad_lines", "notes", "cancellations", "corrections", "voided_ranges"),
    *("broken_signatures", "unsigned", "test_environment", "bad_files"),
)


class ImportReport(NamedTuple):
    app: str
    batch: str | None
    """None if nothing was written."""
    dry_run: bool
    summary: Summary
    suppliers: dict[str, int] | None
    """Notes by issuer. None if no worker could say."""

    def as_json(self) -> dict[str, object]:
        return {
            "app": self.app,
            "batch": self.batch,
            "dry_run": self.dry_run,
            **{name: getattr(self.summary, name) for name in _COUNTS},
            "skipped": dict(self.summary.skipped),
            "suppliers": self.suppliers,
        }

    def lines(self) -> Iterator[str]:
        summary, imported = self.summary, "Would import" if self.dry_run else "Imported"
        if lines := summary.good_lines + summary.bad_lines:
            yield f"{imported} {summary.good_lines:,} of {lines:,} lines into {self.app}."
            yield "Results are taken as the company's own documents."
        if summary.from_xml or not lines:
            yield f"{imported} {self._found()} into {self.app}."
            yield from _counts(self._details())
        if summary.skipped:
            yield f"Skipped {summary.skipped.total():,}:"
            causes = summary.skipped.most_common()
            yield from _counts([(count, CAUSES.get(cause, f"{cause} file")) for cause, count in causes])
        yield from self._about_suppliers()
        if self.batch:
            yield f"This is batch {self.batch}. To take it back: fiscalstream import --undo {self.batch}"

    def _found(self) -> str:
        counts = {
            "note": self.summary.notes,
            "cancellation": self.summary.cancellations,
            "correction": self.summary.corrections,
            "voided range": self.summary.voided_ranges,
        }
        return ", ".join(counted(count, name, name + "s") for name, count in counts.items() if count) or "nothing"

    def _details(self) -> list[tuple[int, str]]:
        return [
            (self.summary.broken_signatures, "with a signature that no longer verifies, as after indenting"),
            (self.summary.unsigned, "with no signature"),
            (self.summary.test_environment, "of the test environment"),
        ]

    def _about_suppliers(self) -> Iterator[str]:
        if not self.suppliers:
            return
        notes = counted(sum(self.suppliers.values()), "note is a supplier's", "notes are suppliers'")
        yield f"{notes}, and in no book. If an issuer is your own, import again with --issuer-tax-id:"
        rows = [(count, tax_ids.formatted(issuer)) for issuer, count in self.suppliers.items()]
        yield from _counts(rows[:_SUPPLIERS_SHOWN])
        if rest := rows[_SUPPLIERS_SHOWN:]:
            yield from _counts([(sum(count for count, _ in rest), "of other issuers, which --json lists")])


def _counts(rows: list[tuple[int, str]]) -> Iterator[str]:
    return (f"{count:>9,}  {what}" for count, what in rows if count)
