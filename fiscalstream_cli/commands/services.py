"""The commands that keep running."""

from pathlib import Path
from typing import Annotated

import typer
import uvloop

from fiscalstream import logs
from fiscalstream.settings import Settings, load_settings

app = typer.Typer()
DATA = Path(".fiscalstream")
Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=1, max=65534, help="The port to listen on.")]
DataDir = Annotated[Path, typer.Option(help="Where its data is kept. One process to a directory.")]


def configured(*, follow_dev: bool = True) -> Settings:
    settings = load_settings(follow_dev=follow_dev)
    logs.configure(settings.log_level)
    return settings


@app.command(rich_help_panel="Run")
def ingress(host: Host = "127.0.0.1", port: Port = 8080, data_dir: DataDir = DATA / "ingress") -> None:
    """Receive TF Fiscal's webhooks and write them to Kafka."""
    from ingress.service import serve

    uvloop.run(serve(configured(follow_dev=False), host, port, data_dir))


@app.command(rich_help_panel="Run")
def worker(host: Host = "127.0.0.1", port: Port = 6066, data_dir: DataDir = DATA / "worker") -> None:
    """Turn deliveries into statuses, and serve the query API and the console."""
    from streams.service import serve

    uvloop.run(serve(configured(follow_dev=False), host, port, data_dir))


@app.command(rich_help_panel="Run")
def kafka(port: Port = 9092, data_dir: DataDir = DATA / "kafka") -> None:
    """Run a single-node Apache Kafka on loopback, for development. Its controller takes the next port."""
    from fiscalstream_cli.local.kafka import serve

    logs.configure("INFO")
    serve(port, data_dir)
