"""Commands that follow and look up documents."""

from collections.abc import Collection, Iterator
from contextlib import aclosing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer
import uvloop

import fiscalstream
from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import DocumentCriteria
from fiscalstream.models import (
    CLEARANCES,
    STATUSES,
    Change,
    Document,
    HistoryEntry,
    KeyStatus,
    Notice,
    OtherKey,
    Record,
)
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream_cli import output
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.filter_options import filter_options
from fiscalstream_cli.output import Json, plain

if TYPE_CHECKING:
    from fiscalstream import Client

app = typer.Typer()
_PANEL = "Read"
_TABLE_ROWS = 50
_ROOM_FOR_TIMES = 110  # on a narrower terminal, they would fold the subjects
_PRIVATE = ("pdf_url", "xml_url", "qr_code")  # anyone with the link can download the document


@app.command(rich_help_panel=_PANEL)
@filter_options(DocumentCriteria, "app", "kind", "id", "status", "clearance")
def tail(
    notices: Annotated[bool, typer.Option("--notices", help="Follow notices instead.")] = False,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with the oldest record.")] = False,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    as_json: Json = False,
    **filters: Any,
) -> None:
    """Follow changes as they happen, until Ctrl-C."""
    for name, choices in (("kind", KINDS), ("clearance", CLEARANCES)):
        _check(name, filters[name], choices)
    statuses = [status.strip() for status in given.split(",")] if (given := filters.pop("status")) else []
    for status in statuses:
        _check("status", status, STATUSES)
    if notices:
        if statuses or filters["clearance"]:
            raise BadRequestError("a notice has no status or clearance: leave that filter out")
        filters["document_id"] = filters.pop("id")
    subscribe: Any = fiscalstream.subscribe_notices if notices else fiscalstream.subscribe
    settings = configured()

    async def follow() -> None:
        shown = 0
        async with aclosing(subscribe(None, start="earliest" if from_start else "latest", settings=settings)) as stream:
            async for item in stream:
                about = item.document if isinstance(item, Change) else item
                if any(value is not None and getattr(about, name) != value for name, value in filters.items()):
                    continue
                if statuses and about.status not in statuses:
                    continue
                if as_json:
                    output.print_json(as_published(item))
                else:
                    print(plain(_change_line(item) if isinstance(item, Change) else _notice_line(item)), flush=True)
                if (shown := shown + 1) == count:
                    return

    if not as_json:
        output.remark(f"Following {'notices' if notices else 'changes'}. Ctrl-C stops.")
    uvloop.run(follow())


@app.command(rich_help_panel=_PANEL)
def get(
    name: Annotated[list[str], typer.Argument(help="A subject, an id, a number, or an access key as pasted.")],
    as_json: Json = False,
) -> None:
    """Show a document and its history. For a key or a number, first show that key's own status."""

    async def look_up() -> list[tuple[KeyStatus | None, Document, list[HistoryEntry]]]:
        async with fiscalstream.Client(configured()) as client:
            return [(key, one, await client.history(one.subject)) for key, one in await _named(client, " ".join(name))]

    for n, (key, document, history) in enumerate(uvloop.run(look_up())):
        if as_json:
            whole = {"document": as_published(document), "history": [as_published(e) for e in history]}
            output.print_json({"key": as_published(key)} | whole if key else whole)
            continue
        print(end="\n" if n else "")
        if key:
            output.console().print(
                plain(f"{key.clearance.upper()}: key {key.access_key} is {_status_and_flags(key)}"), style="bold"
            )
            if key.access_key != document.access_key:
                print("Its document now shows another key:")
            print()
        output.print_fields(_fields(document.model_dump(mode="json")))
        print()
        output.print_table(
            ("Received (UTC)", "Event", "Origin", "Version", "Event id"),
            ((when(e.received_at), e.event_type, e.origin, e.version or "-", e.event_id) for e in history),
        )


@app.command(rich_help_panel=_PANEL)
def download(
    name: Annotated[list[str], typer.Argument(help="A subject, an id, a number, or an access key as pasted.")],
    pdf: Annotated[bool, typer.Option("--pdf", help="Save the PDF instead.")] = False,
    target: Annotated[Path, typer.Option("--output", "-o", help="A file, or a folder that exists.")] = Path(),
    as_json: Json = False,
) -> None:
    """Save a document's XML from the archive, under the name that accountants expect."""
    from fiscalstream.file_names import file_name
    from fiscalstream_cli.export import replacing, report_saved

    form = "pdf" if pdf else "xml"

    async def fetch() -> tuple[str, bytes]:
        async with fiscalstream.Client(configured()) as client:
            found = await _named(client, " ".join(name))
            keys = {key.access_key if key else one.access_key for key, one in found}
            if len(keys) > 1:
                raise BadRequestError("several documents match: give the access key, which `fiscalstream get` shows")
            (access_key,) = keys
            holders = [holder for _, one in found for holder in _holders(one, access_key)]
            for file in (file for holder in holders for file in holder.files if file.kind == form):
                if access_key and (content := await (client.pdf if pdf else client.xml)(access_key)):
                    return file_name(access_key, file.model_dump()), content
            why = next((f" ({one.xml_missing.why})" for one in holders if one.xml_missing and not pdf), "")
            raise BadRequestError(f"the archive holds no {form.upper()} of it{plain(why)}: see docs/archive.md")

    usual_name, content = uvloop.run(fetch())
    file = target / usual_name if target.is_dir() else target
    with replacing(file) as written:
        written.write(content)
    report_saved(file, len(content), as_json=as_json)


@app.command("list", rich_help_panel=_PANEL)
@filter_options(DocumentCriteria)
def list_documents(
    limit: Annotated[int | None, typer.Option(min=1, help=f"By default {_TABLE_ROWS}, or all with --json.")] = None,
    as_json: Json = False,
    **filters: Any,
) -> None:
    """List the documents that match every filter."""
    most = limit or (None if as_json else _TABLE_ROWS)
    rows: list[tuple[object, ...]] = []

    async def fetch() -> bool:
        """Whether there are more than were asked for."""
        async with fiscalstream.Client(configured()) as client:
            shown = 0
            async for one in client.documents(**filters):
                if shown == most:
                    return True
                shown += 1
                if as_json:
                    output.print_json(as_published(one))
                else:
                    rows.append((one.subject, _status_and_flags(one), one.clearance, when(one.updated_at)[:-3]))
        return False

    has_more = uvloop.run(fetch())
    if rows:
        columns = 4 if output.console().width >= _ROOM_FOR_TIMES else 3
        output.print_table(("Subject", "Status", "Goods", "Updated (UTC)")[:columns], (row[:columns] for row in rows))
    elif not as_json:
        output.remark("No document matches.")
    if has_more:
        output.remark(f"These are the first {most}: add a filter, or raise --limit.")


def as_published(record: Record) -> orjson.Fragment:
    """Pydantic's own JSON, since a payload may hold an integer too large for orjson."""
    return orjson.Fragment(record.model_dump_json())


def when(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S}"


async def _named(client: "Client", name: str) -> list[tuple[KeyStatus | None, Document]]:
    """An id may hold slashes or look like a key or a number, so each interpretation is tried in turn."""
    from fiscalstream.lifecycle.keys import numbered

    if "/" in name and (document := await client.document(name)):
        if document.merged_into:
            output.remark(f"{document.subject} was merged into {document.merged_into}.")
            document = await client.document(document.merged_into) or document
        return [(None, document)]
    if not 0 < len(name) <= limits.ID_CHARS:
        raise BadRequestError(f"the name is empty or over {limits.ID_CHARS} characters: give a subject, an id or a key")
    if key := await client.key(name):
        holders = {one.subject: one async for one in client.documents(access_key=name)}
        first = holders.pop(key.subject, None) or await client.document(key.subject)
        return [(key, one) for one in (first, *holders.values()) if one]
    found: list[tuple[KeyStatus | None, Document]] = [(None, one) async for one in client.documents(id=name)]
    number = name.replace(".", "")  # a DANFE prints 123 as 000.000.123
    if not found and number.isdigit():
        async for one in client.documents(number=number):
            for key_of in numbered(one.model_dump(), number):
                found.append((key_of["access_key"] and await client.key(key_of["access_key"], app=one.app), one))
    if not found:
        raise BadRequestError(f"no document has the subject, id, number or key {plain(name)}: try `fiscalstream list`")
    return found


def _holders(document: Document, access_key: str | None) -> list[Document | OtherKey]:
    every: list[Document | OtherKey] = [document, *document.other_keys]
    return [one for one in every if one.access_key == access_key]


def _check(option: str, value: str | None, choices: Collection[str]) -> None:
    if value is not None and value not in choices:
        raise BadRequestError(f"--{option} is not valid: use one of {', '.join(choices)}")


def _fields(fields: dict[str, Any], within: str = "") -> Iterator[tuple[str, object]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _fields(value, f"{name}.")
        elif name == "other_keys":
            yield from ((name, f"{other['access_key']} {other['status']}") for other in value)
        elif name == "files":
            yield name, ", ".join(" ".join(filter(None, (file["kind"], file["event_type"]))) for file in value)
        elif isinstance(value, list):
            yield within + name, ", ".join(v if isinstance(v, str) else orjson.dumps(v).decode() for v in value)
        else:
            yield within + name, value and "(see --json)" if name in _PRIVATE else value


def _status_and_flags(document: Document | KeyStatus) -> str:
    return document.status + (f" ({', '.join(document.flags)})" if document.flags else "")


def _change_line(change: Change) -> str:
    document, before = change.document, change.previous_status
    what = f"{before} -> " if before not in (None, document.status) else ""
    what += _status_and_flags(document) + (f", on {change.cause.event_type}" if before == document.status else "")
    return f"{document.updated_at:%H:%M:%S}Z  {document.subject:<29}  {document.clearance:<7}  {what}"


def _notice_line(notice: Notice) -> str:
    about = notice.document_id or notice.access_key or notice.event_id
    return f"{notice.received_at:%H:%M:%S}Z  {notice.app}  {notice.event_type:<28}  {about}"
