"""The fiscal team's actions: dismissing entries, recording voids, and listing and undoing what was done."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
import uvloop

import fiscalstream
from fiscalstream import tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import ActionCriteria, AttentionCriteria
from fiscalstream.models import Action, AttentionItem, Dismissal, Expectation, Void
from fiscalstream_cli import output
from fiscalstream_cli.app_option import App, chosen_app
from fiscalstream_cli.commands.read import as_published, when
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.filter_options import filter_options
from fiscalstream_cli.output import Json, Yes, counted, plain

if TYPE_CHECKING:
    from fiscalstream import Client

app = typer.Typer()
PANEL = "Act"
Note = Annotated[str, typer.Option(help="Why. It is kept, with your token's name and the time.")]
_Result = TypeVar("_Result")
_TABLE_ROWS = 50


@app.command(rich_help_panel=PANEL)
@filter_options(AttentionCriteria, "app", "issuer_tax_id", "why", "month")
def dismiss(
    note: Note,
    subjects: Annotated[list[str] | None, typer.Argument(help="As `fiscalstream attention` shows them.")] = None,
    yes: Yes = False,
    as_json: Json = False,
    **filters: Any,
) -> None:
    """Take entries off the attention list: those named, or after asking, all that match the filters."""
    if bool(subjects) == any(filters.values()):
        raise BadRequestError("name what to dismiss: give either subjects or filters, such as --why and --month")

    async def matching(client: "Client") -> list[AttentionItem]:
        return [item async for item in client.attention(**filters)]

    entries: list[str] | list[AttentionItem] = list(dict.fromkeys(subjects)) if subjects else with_client(matching)
    if not entries:
        output.remark("No entry matches.")
        return
    if not (subjects or yes):
        typer.confirm(f"Dismiss {counted(len(entries), 'entry', 'entries')} for everybody?", abort=True, err=True)
    print_actions(with_client(lambda client: client.dismiss(entries, note=note)), as_json=as_json)


@app.command(rich_help_panel=PANEL)
def void(
    numbers: Annotated[str, typer.Argument(metavar="FIRST[-LAST]", help="As `fiscalstream month` shows a gap.")],
    issuer_tax_id: Annotated[str, typer.Option(metavar="CNPJ|CPF", help="With or without punctuation.")],
    kind: Annotated[Literal["nfe", "nfce"], typer.Option(help="No other kind's numbers can be voided.")],
    series: Annotated[str, typer.Option(help="With or without leading zeros.")],
    protocol: Annotated[str, typer.Option(help="That SEFAZ gave for the voiding.")],
    state: Annotated[str | None, typer.Option(help="Such as SP, if the issuer has this series in several.")] = None,
    note: Annotated[str | None, typer.Option(help="Why.")] = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Record that SEFAZ has voided a range of numbers. This does not ask SEFAZ to void them."""
    # A DANFE prints 123 as 000.000.123.
    if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", re.sub(r"\.(?=\d{3}\b)", "", numbers))):
        raise BadRequestError(f"{plain(numbers)} is no range of numbers: write one as 212, or several as 212-215")
    first, last, name = int(found[1]), int(found[2] or found[1]), chosen_app(configured(), app)
    book: dict[str, Any] = {"app": name, "issuer_tax_id": issuer_tax_id, "kind": kind, "state": state, "series": series}
    taken = with_client(lambda client: client.void(**book, first=first, last=last, protocol=protocol, note=note))
    print_actions([taken], as_json=as_json)


@app.command("actions", rich_help_panel=PANEL)
@filter_options(ActionCriteria, "app", "issuer_tax_id", "subject")
def list_actions(
    which: Annotated[
        Literal["dismissals", "voids", "expected"] | None, typer.Argument(help="By default, all three.")
    ] = None,
    with_undone: Annotated[bool, typer.Option("--with-undone", help="List those that were undone too.")] = False,
    limit: Annotated[
        int | None, typer.Option(min=1, help=f"Of each sort. By default {_TABLE_ROWS}, or all with --json.")
    ] = None,
    as_json: Json = False,
    **filters: Any,
) -> None:
    """List dismissals, voids and expected documents, newest first, with who took each action, when and why."""
    most = limit or (None if as_json else _TABLE_ROWS)

    async def fetch(client: "Client") -> list[Action]:
        found: list[Action] = []
        for name in [which] if which else ["dismissals", "voids", "expected"]:
            start = len(found)
            async for action in getattr(client, name)(with_undone=with_undone, **filters):
                if len(found) - start == most:
                    output.remark(f"Only the newest {most} of `{name}` are shown: add a filter, or raise --limit.")
                    break
                found.append(action)
        return sorted(found, key=lambda action: action.at, reverse=True)

    if found := with_client(fetch):
        print_actions(found, as_json=as_json)
    else:
        output.remark("No action matches.")


@app.command(rich_help_panel=PANEL)
def undo(ids: Annotated[list[str], typer.Argument(help="As `fiscalstream actions` shows them.")]) -> None:
    """Undo dismissals, voids or expectations."""

    async def undo_each(client: "Client") -> None:
        for one in ids:
            await client.undo(one)
            print(f"Undid {plain(one)}.", flush=True)

    with_client(undo_each)


def with_client(call: Callable[["Client"], Awaitable[_Result]]) -> _Result:
    async def run() -> _Result:
        async with fiscalstream.Client(configured()) as client:
            return await call(client)

    return uvloop.run(run())


def print_actions(actions: Iterable[Action], *, as_json: bool) -> None:
    if as_json:
        for action in actions:
            output.print_json(as_published(action))
    else:
        output.print_table(("Id", "At (UTC)", "By", "What", "Note"), map(_row, actions))


def _row(action: Action) -> tuple[object, ...]:
    undone = f"; undone by {action.undone_by} at {when(action.undone_at)[:-3]}" if action.undone_at else ""
    return action.id, when(action.at)[:-3], action.by, _in_words(action) + undone, action.note


def _in_words(action: Action) -> str:
    if isinstance(action, Void):
        numbers = str(action.first) if action.first == action.last else f"{action.first}-{action.last}"
        book = f"{action.kind} series {action.series} of {tax_ids.formatted(action.issuer_tax_id, action.series)}"
        return f"voided {numbers} in {book} ({action.state}), protocol {action.protocol}"
    if isinstance(action, Dismissal):
        what = f"dead letter {action.dead_letter[:12]}" if action.dead_letter else action.subject
        return f"dismissed {what} ({action.why})"
    assert isinstance(action, Expectation)
    return f"expects {action.subject}, submitted at {when(action.submitted_at)[:-3]}"
