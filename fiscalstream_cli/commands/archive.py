"""Looking after the archive."""

from collections import Counter

import typer
import uvloop

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Json, counted, print_json, progress, remark

app = typer.Typer()
archive_app = typer.Typer(no_args_is_help=True, help="The documents' XML and PDF files.")
app.add_typer(archive_app, name="archive", rich_help_panel="Operate")


@archive_app.command()
def verify(as_json: Json = False) -> None:
    """Reread every file of the archive, and name each that is missing or damaged."""
    counts = uvloop.run(_verify(configured(), as_json))
    read = counted(counts.total(), "file", "files")
    if counts.total() > counts["ok"]:
        raise NeedsOperatorError(
            f"of {read}, {counts['missing']:,} missing and {counts['damaged']:,} damaged: "
            "put good copies in their place (docs/archive.md)"
        )
    remark(f"Checked {read}: none is missing or damaged.")


async def _verify(settings: Settings, as_json: bool) -> Counter[str]:
    from fiscalstream.archive.verify import verify

    counts: Counter[str] = Counter()
    with progress() as bar:
        task = bar.add_task("Reading the archive", total=None)
        async for file, state in verify(settings):
            counts[state] += 1
            bar.advance(task)
            if state != "ok" and as_json:
                print_json({"state": state, "name": file.name, **file._asdict()})
            elif state != "ok":
                print(state, file.name)
    return counts
