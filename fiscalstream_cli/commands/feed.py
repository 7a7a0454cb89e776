"""Commands that put events in."""

import typer

app = typer.Typer()
