"""Commands for whoever runs the services."""

import typer

app = typer.Typer()
