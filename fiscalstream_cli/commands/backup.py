"""Backing up and restoring."""

from typing import Annotated

import typer

from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Json

app = typer.Typer()
Url = Annotated[str, typer.Argument(metavar="URL", help="file:///a/directory or s3://bucket/path.")]
Above = Annotated[
    int, typer.Option(min=0, metavar="VERSION", help="Also start above this version. The clock is usually enough.")
]


@app.command(rich_help_panel="Operate")
def backup(
    url: Url,
    verify: Annotated[bool, typer.Option("--verify", help="Then read the whole backup back and check it.")] = False,
    verify_only: Annotated[bool, typer.Option("--verify-only", help="Check the newest backup, and take none.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Copy everything, and rely on no earlier backup.")] = False,
    only_list: Annotated[bool, typer.Option("--list", help="List the backups, and take none.")] = False,
    as_json: Json = False,
) -> None:
    """Copy what is new in the topics to a directory or a bucket, while the services run."""
    from fiscalstream_cli.operating import backups

    if (verify or full) + verify_only + only_list > 1:
        raise typer.BadParameter("--list and --verify-only go with no other option but --json")
    if only_list:
        backups.show(url, as_json=as_json)
    elif verify_only:
        backups.verify(url, as_json=as_json)
    else:
        backups.take(configured(), url, is_full=full, verifies=verify, as_json=as_json)


@app.command(rich_help_panel="Operate")
def restore(
    url: Url,
    name: Annotated[str | None, typer.Option(help="A backup from `backup --list`. By default the newest.")] = None,
    above: Above = 0,
    as_json: Json = False,
) -> None:
    """Fill an empty Kafka or topic prefix from a backup. Run it again if it was interrupted.

    With FISCALSTREAM_MASK_EMAIL_ADDRESSES=true, it masks the addresses in e-mail events.
    """
    from fiscalstream_cli.operating import backups

    backups.put_back(configured(), url, name, above, as_json=as_json)


@app.command(rich_help_panel="Operate")
def step_versions(above: Above = 0, as_json: Json = False) -> None:
    """After restoring the brokers' disks: make new versions start above any that was published."""
    from fiscalstream_cli.operating import backups

    backups.step(configured(), above, as_json=as_json)
