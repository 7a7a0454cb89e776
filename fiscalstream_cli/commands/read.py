"""Commands that follow and look up documents."""

import typer

app = typer.Typer()
