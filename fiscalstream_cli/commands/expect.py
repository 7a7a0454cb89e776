"""The `expect` command. It reads the whole list into a temporary file first, so a bad line stops all of it."""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache, partial
from itertools import islice
from typing import IO, TYPE_CHECKING, Annotated

import orjson
import typer

from fiscalstream import limits, subjects
from fiscalstream.errors import BadRequestError, TryAgainError
from fiscalstream_cli import output
from fiscalstream_cli.app_option import App, chosen_app
from fiscalstream_cli.commands.actions import PANEL, print_actions, with_client
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Json, counted, plain

if TYPE_CHECKING:
    from fiscalstream import Client
    from fiscalstream.importing.erp_list import ListReader
    from fiscalstream.importing.expected import Entry

app = typer.Typer()
_BAD_LINES_SHOWN = 20
_COMPANIES_CHECKED = 20  # for a typo or the wrong column, besides all that look rounded


@app.command(rich_help_panel=PANEL)
def expect(
    path: Annotated[str, typer.Argument(metavar="FILE", help="CSV, one id to a line, or JSON Lines; - for stdin.")],
    app: App = None,
    kind: Annotated[str | None, typer.Option(help="For lines that have none: nfe, nfce, cte, dce or nfse.")] = None,
    company_id: Annotated[str | None, typer.Option(help="For lines that have none: TF Fiscal's empresaId.")] = None,
    submitted_at: Annotated[str | None, typer.Option(help="For lines that have none. By default, now.")] = None,
    columns: Annotated[
        list[str] | None,
        typer.Option("--column", metavar="FIELD=HEADING", help="The list's own heading, as in id=Pedido. Repeatable."),
    ] = None,
    id_pattern: Annotated[
        str | None, typer.Option(metavar="REGEX", help="What every id looks like. It finds lost leading zeros.")
    ] = None,
    day_first: Annotated[
        bool, typer.Option("--day-first", help="Read 01/02/2027 as 1 February, as in a CSV with semicolons.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show how the list is read, and send nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Take the ERP's list of submitted documents, so that any that gets no result needs attention.

    Nothing is sent if any line is bad, and giving a list twice changes nothing. A time with no offset is Brasília's.
    """
    from fiscalstream.importing.erp_list import ListReader
    from fiscalstream.importing.expected import EntryReader

    defaults = {"app": app, "kind": kind, "company_id": company_id, "submitted_at": submitted_at}
    entries = EntryReader(cache(partial(chosen_app, configured())), defaults, _pattern(id_pattern), day_first)
    reader = ListReader(entries, _columns(columns or ()), output.remark)
    with tempfile.TemporaryFile() as checked:
        total, companies = 0, set()
        for entry in _entries(path, reader):
            checked.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE))
            companies.add((entry["app"], entry["company_id"]))
            total += 1
        if not total:
            raise BadRequestError("the list has no document: check the export that made it")
        checked.seek(0)
        with_client(lambda client: _check_companies(client, companies, company_id))
        if dry_run:
            _show(map(orjson.loads, checked), as_json)
        else:
            with_client(lambda client: _send(client, checked, total, as_json))
    output.remark(f"{'Would expect' if dry_run else 'Expecting'} {counted(total, 'document', 'documents')}.")


def _pattern(given: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(given) if given else None
    except re.error as error:
        raise BadRequestError(f"--id-pattern is not a regular expression ({error}): write it like [0-9]{{6}}") from None


def _columns(given: Iterable[str]) -> dict[str, str]:
    from fiscalstream.importing.erp_list import HEADINGS

    columns = {name: heading for name, _, heading in (one.partition("=") for one in given)}
    if not (columns.keys() <= HEADINGS.keys() and all(re.search(r"[^\W_]", one) for one in columns.values())):
        raise BadRequestError(f"--column is not valid: write FIELD=HEADING, with one of {', '.join(HEADINGS)}")
    return columns


def _entries(path: str, reader: "ListReader") -> Iterator["Entry"]:
    """Names the bad lines as it goes, and raises BadRequestError at the end if there were any."""
    from fiscalstream.importing.json_files import BadLine
    from fiscalstream.importing.sources import Sources, Unreadable

    if os.path.isdir(path):
        raise BadRequestError(f"{plain(path)} is a folder: give the list itself")
    bad = 0
    for file in Sources([path]):
        if isinstance(file, Unreadable):
            raise BadRequestError(plain(file))
        if not file.is_named:
            raise BadRequestError(f"{plain(path)} is a ZIP or a workbook: give the list itself, as CSV or JSON Lines")
        try:
            for line in reader.read(file):
                if not isinstance(line, BadLine):
                    yield line
                elif (bad := bad + 1) <= _BAD_LINES_SHOWN:
                    output.remark(str(line))
        except BadRequestError as error:
            raise BadRequestError(plain(f"{file.name} {error}")) from None
    if bad:
        shown = f", of which the first {_BAD_LINES_SHOWN} are above" if bad > _BAD_LINES_SHOWN else ""
        raise BadRequestError(f"nothing was sent, because of {counted(bad, 'bad line', 'bad lines')}{shown}")


async def _check_companies(client: "Client", companies: set[tuple[str, str]], typed: str | None) -> None:
    """An empresaId may have 16 digits, so only the service can tell whether a spreadsheet has rounded it."""
    from fiscalstream.importing.spreadsheets import may_be_rounded

    rounded = {one for one in companies if may_be_rounded(one[1]) and one[1] != typed}
    for app, company in (*sorted(rounded), *sorted(companies - rounded)[:_COMPANIES_CHECKED]):
        if await anext(client.documents(app=app, company_id=company), None):
            continue
        if (app, company) in rounded:
            raise BadRequestError(
                f"nothing was sent: no document has the company_id {company}, which a spreadsheet seems to have "
                "rounded. Export the list again with that column as text, or if it is right, give it as --company-id"
            )
        output.remark(f"No document of company {company} has come to {app} yet: check that it is the empresaId.")


def _show(entries: Iterable["Entry"], as_json: bool) -> None:
    for entry in entries:
        if as_json:
            output.print_json(entry)
        else:
            subject = subjects.join(*(entry[name] for name in subjects.DocumentSubject._fields))
            print(subject, entry.get("submitted_at", "now"))


async def _send(client: "Client", checked: IO[bytes], total: int, as_json: bool) -> None:
    with output.progress() as progress:
        task = progress.add_task("Sending", total=total)
        while some := list(islice(checked, limits.ACTIONS_AT_ONCE)):
            try:
                taken = await client.expect(map(orjson.loads, some))
            except TryAgainError as error:
                raise TryAgainError(f"{error}; then give the same list again, which repeats nothing") from None
            if as_json:
                print_actions(taken, as_json=True)
            progress.advance(task, len(some))
