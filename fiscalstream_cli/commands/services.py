"""The commands that keep running."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from fiscalstream import logs
from fiscalstream.errors import NeedsOperatorError
from fiscalstream.settings import Settings, load_settings

app = typer.Typer()
DATA = Path(".fiscalstream")
Host = Annotated[str, typer.Option(help="The address to listen on; 0.0.0.0 for all.")]
Port = Annotated[int, typer.Option(min=1, max=65534, help="The port to listen on.")]
DataDir = Annotated[Path, typer.Option(help="Where its data is kept. One process to a directory.")]
_OLDEST_SQLITE = (3, 32)  # the first with iif()
_STORE_NEEDS = {"FTS5": "CREATE VIRTUAL TABLE t USING fts5 (terms)", "JSON": "SELECT * FROM json_each('[]')"}


def require_sqlite(extensions: dict[str, str]) -> None:
    """Python uses the system's SQLite. `extensions` has, by name, a statement that fails without each."""
    has, fix = f"this Python has SQLite {sqlite3.sqlite_version}", "use a newer system or Python, or the image"
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise NeedsOperatorError(f"{has}, and {'.'.join(map(str, _OLDEST_SQLITE))} or later is needed: {fix}")
    with closing(sqlite3.connect(":memory:")) as db:
        for name, statement in extensions.items():
            try:
                db.execute(statement)
            except sqlite3.OperationalError:
                raise NeedsOperatorError(f"{has} without its {name} extension, which is needed: {fix}") from None


def configured(*, follow_dev: bool = True) -> Settings:
    settings = load_settings(follow_dev=follow_dev)
    logs.configure(settings.log_level)
    return settings


@app.command(rich_help_panel="Run")
def ingress(host: Host = "127.0.0.1", port: Port = 8080, data_dir: DataDir = DATA / "ingress") -> None:
    """Receive TF Fiscal's webhooks and write them to Kafka."""
    from ingress.configuration import load
    from ingress.service import serve

    require_sqlite({})
    settings, kafka_settings = load()
    logs.configure(settings.log_level)
    uvloop.run(serve(settings, host, port, data_dir, kafka_settings))


@app.command(rich_help_panel="Run")
def worker(host: Host = "127.0.0.1", port: Port = 6066, data_dir: DataDir = DATA / "worker") -> None:
    """Turn deliveries into statuses, and serve the query API and the console."""
    from streams.service import serve

    require_sqlite(_STORE_NEEDS)
    uvloop.run(serve(configured(follow_dev=False), host, port, data_dir))


@app.command(rich_help_panel="Run")
def archiver(host: Host = "127.0.0.1", port: Port = 8090, data_dir: DataDir = DATA / "archiver") -> None:
    """Download, check and keep each document's XML and PDF before the links expire."""
    from archiver.service import serve

    uvloop.run(serve(configured(follow_dev=False), host, port, data_dir))


@app.command(rich_help_panel="Run")
def kafka(port: Port = 9092, data_dir: DataDir = DATA / "kafka") -> None:
    """Run a single-node Apache Kafka on loopback, for development. Its controller takes the next port."""
    from fiscalstream_cli.local.kafka import serve

    logs.configure("INFO")
    serve(port, data_dir)
