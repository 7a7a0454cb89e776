"""The `fiscalstream` command."""

import sys

import typer

from fiscalstream.errors import FiscalstreamError
from fiscalstream_cli.commands import books, dead_letters, dev, feed, losses, operate, read, services

app = typer.Typer(
    help="One trustworthy status per Brazilian fiscal document, from TF Fiscal's webhooks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for group in (dev, services, read, books, feed, dead_letters, operate, losses):
    app.add_typer(group.app)


def run() -> None:
    try:
        app(prog_name="fiscalstream")
    except FiscalstreamError as error:
        sys.exit(f"fiscalstream: {error}")
