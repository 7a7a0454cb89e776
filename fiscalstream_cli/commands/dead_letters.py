"""Commands for authentic deliveries that could not be used."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer
import uvloop

import fiscalstream
from fiscalstream.errors import BadRequestError, NeedsOperatorError
from fiscalstream.settings import Settings
from fiscalstream_cli import output
from fiscalstream_cli.commands.actions import Note, print_actions
from fiscalstream_cli.commands.read import as_published, when
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.filter_options import App
from fiscalstream_cli.output import Json, plain

if TYPE_CHECKING:
    from fiscalstream.models import DeadLetter, Dismissal

app = typer.Typer()
verbs = typer.Typer(help="List, show, replay and dismiss the deliveries that could not be read.", no_args_is_help=True)
app.add_typer(verbs, name="dead-letters", rich_help_panel="Operate")
_SHORT = 12
Wait = Annotated[float, typer.Option(min=0, help="Seconds to wait for the workers.")]


@verbs.command("list")
def list_letters(app: App = None, as_json: Json = False) -> None:
    """List the dead letters."""
    letters = uvloop.run(_listed(configured(), app))
    if as_json:
        for letter in letters:
            output.print_json(as_published(letter))
    elif letters:
        rows = ((one.id[:_SHORT], when(one.received_at)[:-3], one.app, one.event_type, one.reason) for one in letters)
        output.print_table(("Id", "Received (UTC)", "App", "Event", "Reason"), rows)
    else:
        output.remark("No dead letters.")


@verbs.command()
def show(
    id: Annotated[str, typer.Argument(help="Its id, or the start of it.")],
    app: App = None,
    body: Annotated[bool, typer.Option("--body", help="Print only the whole body, as it came.")] = False,
    as_json: Json = False,
) -> None:
    """Show one dead letter."""
    from fiscalstream.client.replay import body_of

    settings = configured()
    letters = _named(uvloop.run(_listed(settings, app)), id)
    if body:
        whole = uvloop.run(body_of(settings, letters[0]))
        sys.stdout.buffer.write(f"{plain(whole.decode(errors='replace'))}\n".encode() if sys.stdout.isatty() else whole)
        return
    for letter in letters:
        if as_json:
            output.print_json(as_published(letter))
        else:
            output.print_fields(letter.model_dump(mode="json").items())


@verbs.command()
def replay(
    ids: Annotated[list[str] | None, typer.Argument(help="Their ids, or the start of each.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Replay every dead letter.")] = False,
    app: App = None,
    wait: Wait = 60,
    as_json: Json = False,
) -> None:
    """Give dead letters to the workers again, as after an upgrade, and say which were read."""
    from fiscalstream.client import replay as replaying

    if bool(ids) == everything:
        raise BadRequestError("name what to replay: give either ids or --all")
    settings = configured()
    letters = uvloop.run(_listed(settings, app))
    if ids:
        letters = list({(one.app, one.id): one for id in ids for one in _named(letters, id)}.values())
    if not letters:
        output.remark("No dead letters.")
        return
    letters.sort(key=lambda letter: (letter.partition, letter.offset))
    with output.progress() as progress:
        task = progress.add_task("Replaying", total=len(letters))
        uvloop.run(replaying.replay(settings, letters, wait=wait, on_sent=lambda n: progress.advance(task, n)))

    left = {(letter.app, letter.id): letter.reason for letter in uvloop.run(_listed(settings, app))}
    outcomes = [(letter, left.get((letter.app, letter.id))) for letter in letters]
    if as_json:
        for letter, reason in outcomes:
            output.print_json({"id": letter.id, "app": letter.app, "resolved": reason is None, "reason": reason})
    else:
        rows = (
            (one.id[:_SHORT], one.app, one.event_type, f"still unreadable: {why}" if why else "read, and off the list")
            for one, why in outcomes
        )
        output.print_table(("Id", "App", "Event", "Outcome"), rows)
    if unread := sum(reason is not None for _, reason in outcomes):
        raise NeedsOperatorError(
            f"{unread} of {len(letters)} still cannot be read: upgrade the workers, or `import` a corrected body "
            "and `dismiss` the letter"
        )


@verbs.command()
def dismiss(
    ids: Annotated[list[str], typer.Argument(help="Their ids, or the start of each.")],
    app: App = None,
    note: Note = "Dismissed from the command line",
    wait: Wait = 60,
    as_json: Json = False,
) -> None:
    """Take dead letters off the list unread, so that they no longer hold their documents."""
    settings = configured()
    listed = uvloop.run(_listed(settings, app))
    letters = {(letter.app, letter.id): letter for id in ids for letter in _named(listed, id)}

    async def send() -> "list[Dismissal]":
        async with fiscalstream.Client(settings, patience=wait) as client:
            return await client.dismiss_dead_letters(letters.values(), note=note)

    print_actions(uvloop.run(send()), as_json=as_json)


async def _listed(settings: Settings, app: str | None) -> "list[DeadLetter]":
    async with fiscalstream.Client(settings) as client:
        return [letter async for letter in client.dead_letters(app=app)]


def _named(letters: "list[DeadLetter]", start: str) -> "list[DeadLetter]":
    """The letters whose id starts with `start`. There are several if the same body was sent to several apps."""
    found = [letter for letter in letters if start and letter.id.startswith(start.lower())]
    if not found:
        raise BadRequestError(f"no dead letter has the id {plain(start)}: `fiscalstream dead-letters list` has them")
    if len({letter.id for letter in found}) > 1:
        raise BadRequestError(f"several dead letters have an id that starts with {start}: give more of it")
    return found
