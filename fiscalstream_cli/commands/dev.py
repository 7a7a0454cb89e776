"""Everything on one machine."""

import typer

app = typer.Typer()
