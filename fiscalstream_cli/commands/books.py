"""The day's work and the month's books."""

import typer

app = typer.Typer()
