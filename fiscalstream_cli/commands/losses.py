"""The command that lets the workers continue after Kafka has lost records."""

from typing import Annotated

import typer

from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Yes

app = typer.Typer()


@app.command(rich_help_panel="Operate")
def accept_loss(
    offsets: Annotated[
        list[str] | None,
        typer.Option(metavar="PARTITION:FIRST-LAST", help="Also accept a gap in deliveries that a worker reported."),
    ] = None,
    deliveries_recreated: Annotated[
        bool, typer.Option("--deliveries-recreated", help="Also accept a recreated deliveries topic.")
    ] = False,
    yes: Yes = False,
) -> None:
    """List the records that the topics have lost and, after asking, let the workers go on without them."""
    from fiscalstream_cli.operating.losses import accept_loss

    accept_loss(configured(), offsets or [], is_replaced=deliveries_recreated, is_sure=yes)
