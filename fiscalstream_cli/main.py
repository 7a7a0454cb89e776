"""The `fiscalstream` command."""

import sys
from importlib import metadata
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from fiscalstream import logs
from fiscalstream.errors import FiscalstreamError
from fiscalstream.garbage import collect_garbage_rarely
from fiscalstream_cli.commands import (
    actions,
    archive,
    backup,
    books,
    dead_letters,
    dev,
    expect,
    feed,
    losses,
    operate,
    read,
    services,
    tokens,
)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_flag_types(self, ctx)
        return super().parse_args(ctx, args)


def _hide_flag_types(command: Any, context: Any) -> None:
    """Typer's help shows `<bool>` beside a flag, as if it took a value, unless the flag has a metavar."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_flag_types(subcommand, context)


app = typer.Typer(
    cls=_Commands,
    help="One trustworthy status per Brazilian fiscal document, from TF Fiscal's webhooks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (
    dev,
    services,
    read,
    books,
    actions,
    expect,
    feed,
    dead_letters,
    operate,
    losses,
    backup,
    archive,
    tokens,
):
    app.add_typer(group.app)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"fiscalstream {metadata.version('fiscalstream')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def run() -> None:
    collect_garbage_rarely(50_000)  # or a fifth of a command's start and exit would go to the collector
    try:
        app(prog_name="fiscalstream")
    except FiscalstreamError as error:
        sys.exit(f"fiscalstream: {error}")
    except Exception as error:  # Python's own traceback would print the error's text, which may quote a payload
        sys.exit(f"fiscalstream: {logs.crash_report(error)}")
