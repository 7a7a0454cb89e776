"""Commands for whoever runs the services."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
import uvloop

from fiscalstream_cli.commands.services import DATA, configured
from fiscalstream_cli.filter_options import App
from fiscalstream_cli.output import Json, Yes, print_json, print_table

app = typer.Typer()
quarantine_app = typer.Typer(no_args_is_help=True, help="Deliveries set aside for a wrong token, signature or time.")
app.add_typer(quarantine_app, name="quarantine", rich_help_panel="Operate")

_INGRESS = DATA / "ingress"
IngressDir = Annotated[Path, typer.Option(help="The data directory of an ingress, running or not.")]
Ids = Annotated[list[int] | None, typer.Argument(help="Ids from `quarantine list`. With none, all.")]


class SpoolAction(StrEnum):
    SHOW = "show"
    DRAIN = "drain"
    ADOPT = "adopt"


@app.command(rich_help_panel="Operate")
def doctor(
    max_lag: Annotated[int, typer.Option(min=0, help="The most records that may wait for the workers.")] = 1000,
    quiet_hours: Annotated[float, typer.Option(min=0, help="The longest that an app may go without an event.")] = 24,
    as_json: Json = False,
) -> None:
    """Check the settings, Kafka, the services and the feed, and name the fix for what is wrong."""
    from fiscalstream_cli.operating.doctor import examine

    findings = uvloop.run(examine(max_lag, quiet_hours))
    if as_json:
        for finding in findings:
            print_json(finding._asdict())
    else:
        print_table(("Check", "State", "Detail"), findings)
    if any(finding.state == "wrong" for finding in findings):
        raise typer.Exit(1)


@app.command(rich_help_panel="Operate")
def topics(
    principal: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE=User:NAME", help="Who has a role, such as worker or backup. May be repeated."),
    ] = None,
    group: Annotated[str, typer.Option(help="The subscriber's consumer group.")] = "erp",
    check: Annotated[bool, typer.Option(help="Ask Kafka about the topics that exist.")] = True,
    as_json: Json = False,
) -> None:
    """Print the topics and ACLs that a Kafka administrator must create, and check the topics that exist."""
    from fiscalstream_cli.operating.provisioning import principals_of, report

    settings = configured()
    principals = principals_of(principal or [], settings.topic_prefix)
    uvloop.run(report(settings, principals, group, check=check, as_json=as_json))


@app.command(rich_help_panel="Operate")
def spool(
    action: Annotated[
        SpoolAction,
        typer.Argument(
            help="`drain` writes it all to Kafka. `adopt` gives the directory to the installation set here."
        ),
    ] = SpoolAction.SHOW,
    yes: Yes = False,
    data_dir: IngressDir = _INGRESS,
    as_json: Json = False,
) -> None:
    """Show what an ingress holds while Kafka is away, or drain the directory of a retired one."""
    from fiscalstream_cli.operating.spool import adopt, drain, show

    if action is SpoolAction.DRAIN:
        # Like an ingress, it must not take the Kafka of a `fiscalstream dev` for its own.
        uvloop.run(drain(configured(follow_dev=False), data_dir, as_json=as_json))
    elif action is SpoolAction.ADOPT:
        uvloop.run(adopt(configured(follow_dev=False), data_dir, is_sure=yes, as_json=as_json))
    else:
        show(configured(), data_dir, as_json=as_json)


@quarantine_app.command("list")
def list_quarantined(app_name: App = None, data_dir: IngressDir = _INGRESS, as_json: Json = False) -> None:
    """List them, oldest first, with whether a configured secret verifies each."""
    from fiscalstream_cli.operating import quarantine

    quarantine.show(configured(), data_dir, quarantine.Choice((), app_name), as_json=as_json)


@quarantine_app.command()
def release(ids: Ids = None, app_name: App = None, data_dir: IngressDir = _INGRESS, as_json: Json = False) -> None:
    """Move those that a configured secret verifies to the spool, and so to Kafka."""
    from fiscalstream_cli.operating import quarantine

    quarantine.release(configured(), data_dir, quarantine.Choice(ids or (), app_name), as_json=as_json)


@quarantine_app.command()
def discard(
    ids: Ids = None,
    app_name: App = None,
    yes: Yes = False,
    data_dir: IngressDir = _INGRESS,
    as_json: Json = False,
) -> None:
    """Delete them for good, after asking."""
    from fiscalstream_cli.operating import quarantine

    quarantine.discard(configured(), data_dir, quarantine.Choice(ids or (), app_name), is_sure=yes, as_json=as_json)
