"""The day's work and the month's books."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

import fiscalstream
from fiscalstream import tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import AttentionCriteria, IssuerFilters
from fiscalstream.models import AttentionItem, Book
from fiscalstream.times import write_time
from fiscalstream_cli import output
from fiscalstream_cli.filter_options import filter_options

app = typer.Typer()


@app.command(rich_help_panel="Read")
@filter_options(AttentionCriteria)
def attention(json: output.Json = False, **filters: Any) -> None:
    """List what needs somebody, and by when."""

    async def fetch() -> list[AttentionItem]:
        async with fiscalstream.Client() as client:
            return [item async for item in client.attention(**filters)]

    with output.progress() as progress:
        progress.add_task("Reading the list", total=None)
        items = asyncio.run(fetch())
    if json:
        for item in items:
            output.print_json(item.model_dump(mode="json"))
    elif items:
        output.print_table(("why", "since", "due", "subject", "status", "detail"), map(_attention_row, items))
    else:
        output.console().print("Nothing needs attention.")


@app.command(rich_help_panel="Read")
@filter_options(IssuerFilters)
def month(
    month: Annotated[str, typer.Argument(metavar="YYYY-MM", help="The issuer's own month.")],
    file: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Save the accountant's package as FILE.zip, or the rows as .xlsx or .csv."),
    ] = None,
    pdf: Annotated[bool, typer.Option("--pdf", help="Add the PDFs to the package.")] = False,
    json: output.Json = False,
    **filters: Any,
) -> None:
    """Show a month's counts and possible gaps in numbering, or save its files or its rows."""
    if pdf and not (file and file.suffix.lower() == ".zip"):
        raise BadRequestError("--pdf is for the package: add -o FILE.zip")
    if file:
        from fiscalstream_cli.export import report_saved, save_month

        wanted = filters | {"pdf": "true" if pdf else None}
        report_saved(file, asyncio.run(save_month(fiscalstream.load_settings(), file, month, wanted)), as_json=json)
        return

    async def fetch() -> list[Book]:
        async with fiscalstream.Client() as client:
            return [book async for book in client.month(month, **filters)]

    with output.progress() as progress:
        progress.add_task("Checking the numbers", total=None)
        books = asyncio.run(fetch())
    if json:
        for book in books:
            output.print_json(book.model_dump(mode="json"))
    elif books:
        headings = ("app", "issuer", "state", "kind", "series", "first", "last", "counts")
        output.print_table((*headings, "possible gaps", "doubtful", "voided"), map(_book_row, books))
    else:
        output.console().print(f"No number was used in {month}.")


def _attention_row(item: AttentionItem) -> tuple[object, ...]:
    since, due = (time and write_time(time.replace(microsecond=0)) for time in (item.since, item.due))
    if item.due and item.due <= datetime.now(UTC):
        due = f"{due} (overdue)"
    status = item.document.status if item.document and item.document.version else None
    return item.why, since, due or "-", item.subject, status or "-", " ".join(filter(None, _detail(item)))


def _detail(item: AttentionItem) -> list[str | None]:
    document = item.document
    if document is None:
        return ["no result has come"]
    if item.email:
        return [document.id or document.access_key, item.email.reason]
    reason = document.reason or document.cancel_refusal
    missing = document.xml_missing.why if item.why == "xml_missing" and document.xml_missing else None
    return [missing, *document.flags, *((reason.code, reason.message) if reason else ())]


def _book_row(book: Book) -> tuple[object, ...]:
    counts = ", ".join(f"{n} {status}" for status, n in book.counts.items())
    issuer = tax_ids.formatted(book.issuer_tax_id, book.series) if book.issuer_tax_id else f"company {book.company_id}"
    unused = (
        ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges) or "none"
        for ranges in (book.gaps, book.doubtful, book.voided)
    )
    return book.app, issuer, book.state, book.kind, book.series, book.first, book.last, counts, *unused
