"""The `import` command."""

import asyncio
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

from fiscalstream import tax_ids
from fiscalstream.errors import BadRequestError, TryAgainError
from fiscalstream.settings import Settings
from fiscalstream.times import write_time
from fiscalstream_cli import output
from fiscalstream_cli.app_option import App, chosen_app
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Json, counted, plain

if TYPE_CHECKING:
    from fiscalstream_cli.import_report import ImportReport


def import_files(
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="PATH", help="XML, JSON or JSON Lines files, folders and ZIPs; - for stdin."),
    ] = None,
    app: App = None,
    issuers: Annotated[
        list[str] | None,
        typer.Option(
            "--issuer-tax-id", metavar="ID", help="A CNPJ or CPF of your own that has no results. Repeatable."
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and write nothing.")] = False,
    undo: Annotated[str | None, typer.Option(metavar="BATCH", help="Take an earlier import back.")] = None,
    batches: Annotated[bool, typer.Option("--batches", help="List the earlier imports.")] = False,
    as_json: Json = False,
) -> None:
    """Import notes, events and voided ranges as XML, and TF Fiscal's results as JSON.

    A note is the company's own if its issuer has results or is named by --issuer-tax-id, and else a supplier's.

    Results are taken as the company's own. Importing a file twice changes nothing.
    """
    if bool(paths) + (undo is not None) + batches != 1 or (issuers and not paths):
        raise typer.BadParameter("give paths to import, or else only --undo or --batches")
    own = set(map(_tax_id, issuers or ()))
    settings = configured()
    if paths:
        _import(settings, chosen_app(settings, app), paths, own, dry_run, as_json)
    elif undo is not None:
        uvloop.run(_undo(settings, app and chosen_app(settings, app), undo, dry_run, as_json))
    else:
        uvloop.run(_list_batches(settings, app and chosen_app(settings, app), as_json))


def _tax_id(given: str) -> str:
    try:
        return tax_ids.parse(given)
    except ValueError as error:
        raise BadRequestError(f"--issuer-tax-id {plain(given)} is not valid: {error}") from None


def _import(settings: Settings, app: str, paths: list[str], issuers: set[str], dry_run: bool, as_json: bool) -> None:
    try:
        report = uvloop.run(_read_and_write(settings, app, paths, issuers, dry_run))
    except TryAgainError as error:
        raise TryAgainError(f"{error}; then run the same import again, which repeats nothing") from None
    summary = report.summary
    if not (summary.good_lines or summary.bad_lines or summary.from_xml or summary.skipped):
        if summary.bad_files:
            raise typer.Exit(1)  # each has had its message
        raise BadRequestError("there is nothing to import: check the path, and the export that made it")
    if as_json:
        output.print_json(report.as_json())
    else:
        print(*report.lines(), sep="\n")
    if bad := summary.bad_lines + summary.bad_files:
        raise BadRequestError(f"{bad:,} left out, as named above: correct and import again, which repeats nothing")


async def _read_and_write(
    settings: Settings, app: str, paths: list[str], issuers: set[str], dry_run: bool
) -> "ImportReport":
    from fiscalstream.importing.batches import new_batch
    from fiscalstream.importing.reader import Reader
    from fiscalstream.importing.sources import Sources
    from fiscalstream.importing.workers import Workers
    from fiscalstream.importing.writer import Writer, in_chunks
    from fiscalstream_cli.import_report import ImportReport

    sources, workers = Sources(paths), Workers(settings, app)
    inventory = sources.inventory()
    batch = new_batch(settings, app, inventory.fingerprint, issuers)
    reader = Reader(app, output.remark, has_one_path=len(paths) == 1)
    count = 0
    async with aclosing(Writer(settings, batch, workers)) as writer:
        with output.progress() as progress:
            task = progress.add_task("Importing", total=inventory.total_bytes)
            chunks, chunk = in_chunks(reader.read(sources)), None
            while chunk != []:  # the next is read while the last waits for the disk and for Kafka
                reading = asyncio.ensure_future(asyncio.to_thread(next, chunks, []))
                if chunk and not dry_run:
                    await writer.write(chunk)
                count += len(chunk := await reading)
                progress.update(task, completed=sources.bytes_read(), description=counted(count, "item", "items"))
        is_written = count > 0 and not dry_run
        if is_written:
            await writer.publish([batch.issuer(tax_id) for tax_id in issuers])

    suppliers = reader.summary.suppliers(issuers)
    if suppliers:
        suppliers = reader.summary.suppliers(issuers | await workers.own_issuers())
    if suppliers and workers.failure:
        output.remark(f"The summary cannot say which notes are suppliers', since {workers.failure}")
    known_suppliers = None if suppliers and workers.failure else suppliers
    return ImportReport(app, batch.name if is_written else None, dry_run, reader.summary, known_suppliers)


async def _undo(settings: Settings, app: str | None, name: str, dry_run: bool, as_json: bool) -> None:
    from fiscalstream.importing.batches import find_batch, undo

    batch = await find_batch(settings, app, name)
    if not dry_run:
        await undo(settings, batch)
    if as_json:
        output.print_json({"app": batch.app, "batch": name, "records": batch.records, "dry_run": dry_run})
    else:
        records = counted(batch.records, "record", "records")
        print(f"{'Would undo' if dry_run else 'Undid'} batch {name} of {plain(batch.app)}, with {records}.")
        print("What a webhook or another batch also brought stays, and so do the files in the archive.")


async def _list_batches(settings: Settings, app: str | None, as_json: bool) -> None:
    from fiscalstream.importing.batches import list_batches

    batches = await list_batches(settings, app)
    if as_json:
        for batch in batches:
            output.print_json(batch.model_dump(mode="json"))
    elif batches:
        output.print_table(
            ("Batch", "App", "Imported", "Records", "Undone"),
            [(b.batch, b.app, write_time(b.imported_at), f"{b.records:,}", "yes" * b.is_undone) for b in batches],
        )
    else:
        output.remark("Nothing has been imported.")
