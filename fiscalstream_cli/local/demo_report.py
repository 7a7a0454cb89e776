"""What the demo prints. Every status and figure comes from the status topic, the query API or what was sent."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from fiscalstream import Change, Client, Document
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.models import STATUSES
from fiscalstream.simulator import Webhook
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream_cli import output
from fiscalstream_cli.local.demo_archive import keys_of
from fiscalstream_cli.local.demo_day import DemoDay, Lesson

_TICKER_LINES = 6
_ISSUER, _NUMBER = slice(6, 20), slice(25, 34)  # of an access key


def lessons(taught: Sequence[Lesson], changes: Sequence[Change]) -> None:
    """Each webhook as it was sent, beside what a subscriber read because of it."""
    for n, lesson in enumerate(taught, 1):
        _heading(f"{n}. {lesson.title}")
        for position, webhook in enumerate(lesson.webhooks):
            caused = [change for change in changes if change.cause.event_id == webhook.event_id]
            is_repeat = webhook in lesson.webhooks[:position]
            if is_repeat:  # one event makes one version of a document, so any more are the repeat's
                caused = caused[1:]
            caused.sort(key=lambda change: change.document.status != "merged")
            sent = webhook.event_type + (" again" if is_repeat else "")
            for line, read in enumerate([_summary(change) for change in caused] or ["nothing is published"]):
                _say(f"   {'' if line else sent:<24} {' ' if line else '>'} {read}")


class Ticker:
    """Prints the first few changes of status as they are read, and counts the rest."""

    def __init__(self, deliveries: int) -> None:
        _heading(f"4. The rest of the day: {deliveries} deliveries, shuffled, as a subscriber reads them")
        self._shown = self._read = 0

    def __call__(self, change: Change) -> None:
        self._read += 1
        is_interesting = change.previous_status not in (None, change.document.status) or self._read <= 2
        if is_interesting and change.document.id and self._shown < _TICKER_LINES:
            self._shown += 1
            _say(f"   {change.cause.event_type:<24} > {_summary(change)}")

    def finish(self) -> None:
        _say(f"   and {self._read - self._shown} more changes")


def totals(sent: Sequence[Webhook], documents: Sequence[Document]) -> None:
    _heading(f"All {len(documents)} documents ended as they should")
    _say(f"   from {len(sent)} signed deliveries, {len(sent) - len(set(sent))} of them repeats", "")
    counts = Counter((document.status, document.kind) for document in documents)
    _say(f"   {'':<20}" + "".join(f"{kind.tipo:>7}" for kind in KINDS.values()))
    for status in STATUSES:
        if any(counts[status, kind] for kind in KINDS):
            _say(f"   {status:<20}" + "".join(f"{counts[status, kind] or '-':>7}" for kind in KINDS))


async def to_do(client: Client, app: str, day: DemoDay, documents: Sequence[Document]) -> None:
    """Raises NeedsOperatorError if the day's deliberate faults went unnoticed."""
    subjects, unsent = {d.subject for d in documents}, [int(case.access_key[_NUMBER]) for case in day.unsent]
    reasons = Counter([item.why async for item in client.attention(app=app) if item.subject in subjects])
    dead = [one.reason async for one in client.dead_letters(app=app) if one.event_id == day.unreadable.event_id]
    gaps = [
        (month, low, high)
        for month in sorted({document.month for document in documents if document.month})
        async for book in client.month(month, app=app)
        for low, high in book.gaps
        if book.kind == "nfce" and book.issuer_tax_id == day.unsent[0].access_key[_ISSUER]
        if any(low <= number <= high for number in unsent)
    ]
    if not dead or not all(any(low <= number <= high for _, low, high in gaps) for number in unsent):
        raise NeedsOperatorError("the demo's unreadable delivery or unsent numbers went unnoticed: please report it")
    missing = ", ".join(f"{low}{f'-{high}' if high > low else ''} in {month}" for month, low, high in gaps)
    _heading("What is left for a person")
    _say(
        f"   Attention     {reasons.total()} documents, of which {reasons['offline_overdue']} offline and overdue",
        f"   Books         NFC-e numbers that never arrived: {missing}",
        f"   Dead letters  {len(dead)} delivery that was cut short ({dead[0]})",
    )


def archive(documents: Sequence[Document], package: Path) -> None:
    held = Counter(file.kind for document in documents for key in keys_of(document) for file in key.files)
    _heading(f"The archiver has checked and kept {held['xml']} XML files and {held['pdf']} PDFs")
    totals = dict.fromkeys(KINDS, Decimal())
    for document in documents:
        if document.status == "authorized" and document.total:
            totals[document.kind] += Decimal(document.total)
    _say(
        f"   {'':<14}" + "".join(f"{kind.tipo:>11}" for kind in KINDS.values()),
        "   Authorized, R$" + "".join(f"{total:>11,.2f}" for total in totals.values()),
        f"   The accountant's package: {package}",
    )


def _summary(change: Change) -> str:
    document = change.document
    name = document.id or f"key ...{(document.access_key or '')[-7:]}"
    status = document.status
    if change.previous_status:
        status = f"still {status}" if change.previous_status == status else f"{change.previous_status} -> {status}"
    return f"{name:<14} v{document.version}  {status}"


def _heading(text: str) -> None:
    output.console().print(f"\n{text}", style="bold", soft_wrap=True)


def _say(*lines: str) -> None:
    output.console().print("\n".join(lines), soft_wrap=True)
