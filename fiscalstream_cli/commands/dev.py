"""Everything on one machine."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from fiscalstream.errors import BadRequestError
from fiscalstream_cli.commands.services import DATA
from fiscalstream_cli.local.ports import Ports

app = typer.Typer()


def _port(whose: str, default: int) -> Any:
    return typer.Option(min=1, max=65534, help=f"The port of {whose}.", show_default=str(default))


@app.command(rich_help_panel="Run")
def dev(
    demo: Annotated[bool, typer.Option("--demo", help="Play a day of invented deliveries.")] = False,
    once: Annotated[
        bool, typer.Option("--once", help="Take free ports and exit after the demo: 0 only if all ended as it should.")
    ] = False,
    # Not the services' own default: a real ingress's spool must never drain into a local Kafka.
    data_dir: Annotated[Path, typer.Option(help="Where data and generated secrets are kept.")] = DATA / "dev",
    kafka_port: Annotated[int | None, _port("Kafka, whose controller takes the next", Ports().kafka)] = None,
    ingress_port: Annotated[int | None, _port("the ingress", Ports().ingress)] = None,
    worker_port: Annotated[int | None, _port("the query API and the console", Ports().worker)] = None,
    archiver_port: Annotated[
        int | None, _port("the archiver. The demo's files are served on the next", Ports().archiver)
    ] = None,
) -> None:
    """Run Kafka and the three services on loopback. Commands in the same directory find them by themselves."""
    from fiscalstream_cli.local.supervisor import run

    if once and not demo:
        raise BadRequestError("--once exits when the demo is over: add --demo")
    with Ports.reserved() if once else nullcontext(Ports()) as usual:
        ports = Ports(
            kafka_port or usual.kafka,
            ingress_port or usual.ingress,
            worker_port or usual.worker,
            archiver_port or usual.archiver,
        )
        run(data_dir, ports, with_demo=demo, once=once)
