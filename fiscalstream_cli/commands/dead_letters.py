"""Commands on dead letters."""

import typer

app = typer.Typer()
