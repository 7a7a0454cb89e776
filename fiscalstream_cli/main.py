"""The `fiscalstream` command."""

import sys

import typer

from fiscalstream.errors import FiscalstreamError
from fiscalstream_cli.commands import services

app = typer.Typer(
    help="One trustworthy status per Brazilian fiscal document, from TF Fiscal's webhooks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.add_typer(services.app)


def run() -> None:
    try:
        app(prog_name="fiscalstream")
    except FiscalstreamError as error:
        sys.exit(f"fiscalstream: {error}")
