"""The day's work and the month's books."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import aiohttp
import typer
from rich.filesize import decimal
from yarl import URL

from fiscalstream import Client, subjects, tax_ids
from fiscalstream.errors import BadRequestError, NeedsOperatorError, TryAgainError
from fiscalstream.models import ATTENTION_REASONS, AttentionItem, Book
from fiscalstream.settings import Settings, load_settings
from fiscalstream.times import write_time
from fiscalstream_cli import output

app = typer.Typer()
App = Annotated[str | None, typer.Option("--app", help="Only this application.")]
Issuer = Annotated[str | None, typer.Option(help="Only this CNPJ or CPF, with or without punctuation.")]
_SILENT_SECONDS = 600  # a proxy may hold the whole file back


@app.command(rich_help_panel="Read")
def attention(
    app_name: App = None,
    issuer_tax_id: Issuer = None,
    why: Annotated[str | None, typer.Option(help=f"Only one of {', '.join(ATTENTION_REASONS)}.")] = None,
    json: output.Json = False,
) -> None:
    """List the documents that need somebody, oldest first."""

    async def fetch() -> list[AttentionItem]:
        async with Client() as client:
            return [item async for item in client.attention(app=app_name, issuer_tax_id=issuer_tax_id, why=why)]

    with output.progress() as progress:
        progress.add_task("Reading the list", total=None)
        items = asyncio.run(fetch())
    if json:
        for item in items:
            output.print_json(item.model_dump(mode="json"))
    elif items:
        output.print_table(("why", "since", "subject", "status", "detail"), map(_attention_row, items))
    else:
        output.console().print("Nothing needs attention.")


@app.command(rich_help_panel="Read")
def month(
    month: Annotated[str, typer.Argument(metavar="YYYY-MM", help="The issuer's own month.")],
    app_name: App = None,
    issuer_tax_id: Issuer = None,
    file: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save one row per access key, as FILE.xlsx or FILE.csv.")
    ] = None,
    json: output.Json = False,
) -> None:
    """Show a month's counts and possible gaps in numbering, or save its documents for a spreadsheet."""
    if file:
        size = _save(file, month, {"app": app_name, "issuer_tax_id": issuer_tax_id})
        if json:
            output.print_json({"file": output.plain(file), "bytes": size})
        else:
            output.console().print(f"Saved {output.plain(file)} ({decimal(size)}).")
        return

    async def fetch() -> list[Book]:
        async with Client() as client:
            return [book async for book in client.month(month, app=app_name, issuer_tax_id=issuer_tax_id)]

    with output.progress() as progress:
        progress.add_task("Checking the numbers", total=None)
        books = asyncio.run(fetch())
    if json:
        for book in books:
            output.print_json(book.model_dump(mode="json"))
    elif books:
        headings = ("app", "issuer", "state", "kind", "series", "first", "last", "counts", "possible gaps", "doubtful")
        output.print_table(headings, map(_book_row, books))
    else:
        output.console().print(f"No number was used in {month}.")


def _attention_row(item: AttentionItem) -> tuple[object, ...]:
    document = item.document
    reason = document.reason or document.cancel_refusal
    detail = " ".join(filter(None, [*document.flags, *((reason.code, reason.message) if reason else ())]))
    return item.why, write_time(item.since.replace(microsecond=0)), document.subject, document.status, detail


def _book_row(book: Book) -> tuple[object, ...]:
    counts = ", ".join(f"{n} {status}" for status, n in book.counts.items())
    issuer = tax_ids.formatted(book.issuer_tax_id, book.series) if book.issuer_tax_id else f"company {book.company_id}"
    gaps, doubtful = (
        ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in ranges) or "none"
        for ranges in (book.gaps, book.doubtful)
    )
    return book.app, issuer, book.state, book.kind, book.series, book.first, book.last, counts, gaps, doubtful


def _save(file: Path, month: str, filters: dict[str, str | None]) -> int:
    """Returns the size. `file` is replaced only by a whole export, and is untouched if this raises."""
    form = file.suffix.lower()
    if form not in (".csv", ".xlsx"):
        raise BadRequestError("the file's name must end in .xlsx or .csv")
    settings, path = load_settings(), f"/v1/months/{subjects.join(month)}{form}"
    try:
        with TemporaryDirectory(prefix=".fiscalstream-", dir=file.parent) as beside, output.progress() as progress:
            task, partial = progress.add_task("Downloading", total=None), Path(beside, file.name)
            with partial.open("wb") as written:

                def keep(chunk: bytes) -> None:
                    written.write(chunk)
                    progress.update(task, description=f"Downloading {decimal(written.tell())}")

                asyncio.run(_download(settings, path, filters, keep))
                written.flush()
                os.fsync(written.fileno())
            return partial.replace(file).stat().st_size
    except OSError as error:
        raise NeedsOperatorError(f"cannot write {output.plain(file)} ({error.strerror}): choose another") from None


async def _download(
    settings: Settings, path: str, filters: dict[str, str | None], keep: Callable[[bytes], None]
) -> None:
    async with Client(settings) as client:
        await client.feed()  # it waits out a recovery, and explains a wrong address or token
    given = {name: value for name, value in filters.items() if value is not None}
    url = URL(str(URL(settings.api_url)).rstrip("/") + path, encoded=True).with_query(given)
    headers = {"Authorization": f"Bearer {settings.required_api_token()}"}
    timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=_SILENT_SECONDS)
    try:
        async with aiohttp.request("GET", url, headers=headers, timeout=timeout, allow_redirects=False) as answer:
            if answer.status != 200:
                detail = f"the export was answered with {answer.status}: try again"
                if answer.content_type == "application/problem+json":
                    detail = output.plain((await answer.json())["detail"])
                raise (BadRequestError if answer.status < 500 else TryAgainError)(detail)
            async for chunk in answer.content.iter_any():
                keep(chunk)
    except (aiohttp.ClientError, TimeoutError):
        raise TryAgainError("the export broke off, so nothing was saved: try again") from None
