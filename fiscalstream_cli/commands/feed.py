"""Commands that list, send and import events."""

import difflib
import re
import secrets
from hashlib import sha256
from typing import TYPE_CHECKING, Annotated, BinaryIO

import orjson
import typer
import uvloop

from fiscalstream import limits
from fiscalstream.delivery import Delivery
from fiscalstream.errors import BadRequestError, FiscalstreamError, NeedsOperatorError, TryAgainError
from fiscalstream.settings import PREFIX, Settings
from fiscalstream.tffiscal.catalogue import EVENT_TYPES
from fiscalstream_cli import output
from fiscalstream_cli.app_option import App, chosen_app
from fiscalstream_cli.commands.imports import import_files
from fiscalstream_cli.commands.services import configured
from fiscalstream_cli.output import Json, plain

if TYPE_CHECKING:
    from fiscalstream.simulator import Webhook

app = typer.Typer()
_PANEL = "Feed"
_HEADER_VALUE = re.compile(rf"[!-~]{{1,{limits.ID_CHARS}}}")
_REFUSALS = {
    202: "quarantined it for its token, signature or time: check the app's token and secret, and the clock",
    401: "refused the signature or token: give this command the app's secret and token as the ingress has them",
    404: f"does not know this app: check --app and {PREFIX}INGRESS_URL",
    503: "could not store it anywhere: run `fiscalstream doctor`",
}


@app.command(rich_help_panel=_PANEL)
def events(
    eventos: Annotated[bool, typer.Option("--eventos", help="Print only the array to register.")] = False,
    as_json: Json = False,
) -> None:
    """List TF Fiscal's event types, and the `eventos` array to register."""
    array = orjson.dumps(list(EVENT_TYPES)).decode()
    if eventos:
        print(array)
    elif as_json:
        for event in EVENT_TYPES.values():
            output.print_json(event._asdict())
    else:
        rows = [
            (event.name + "*" * event.opt_in, "notice" if event.becomes == "notice" else "status", event.meaning)
            for event in EVENT_TYPES.values()
        ]
        output.print_table(("Event type", "Topic", "Meaning"), rows)
        print("\n* Sent only if registered. Once any is registered, so must the others be:")
        print(f'\n"eventos": {array}')


@app.command(rich_help_panel=_PANEL)
def send(
    event_type: Annotated[str, typer.Argument(help="Such as nfce.authorized; `events` lists them.")],
    id: Annotated[str | None, typer.Option("--id", help="The sample document's id; by default a new one.")] = None,
    file: Annotated[typer.FileBinaryRead | None, typer.Option(help="Send this body instead; - for stdin.")] = None,
    event_id: Annotated[str | None, typer.Option(help="With --file; by default from the body's hash.")] = None,
    app: App = None,
    as_json: Json = False,
) -> None:
    """Send a signed sample event, or a file, to the ingress. It stays for good: not for production."""
    settings = configured()
    app = chosen_app(settings, app)
    if app not in settings.apps:
        raise NeedsOperatorError(f"{PREFIX}APPS__{app.upper()}__SECRET is not set: set it to the ingress's own")
    if id if file else event_id:
        raise BadRequestError("--id is for a sample and --event-id for --file: leave that one out")
    id = None if file else id or f"SAMPLE-{secrets.token_hex(3).upper()}"
    webhook = _from_file(event_type, file, event_id) if file else _sample(event_type, id or "")
    uvloop.run(_post(settings, app, webhook))
    sent = _about(Delivery(webhook.body, app, webhook.event_type, webhook.event_id)) | {"id": id}
    if as_json:
        output.print_json(sent)
    else:
        output.print_fields(sent.items())
        if id:
            output.remark(f"Sent. With --id {id}, another event is about the same document.")


app.command("import", rich_help_panel=_PANEL)(import_files)


def _sample(event_type: str, id: str) -> "Webhook":
    from fiscalstream.simulator.live import happening_now

    if event_type not in EVENT_TYPES:
        (closest,) = difflib.get_close_matches(event_type, EVENT_TYPES, n=1, cutoff=0)
        raise BadRequestError(
            f"{plain(event_type)} is not an event type: did you mean {closest}? `fiscalstream events` lists them"
        )
    if len(id) > limits.ID_CHARS or not id.isprintable():
        raise BadRequestError(f"--id is not valid: give at most {limits.ID_CHARS} printable characters")
    return happening_now(event_type, id)


def _from_file(event_type: str, file: BinaryIO, event_id: str | None) -> "Webhook":
    from fiscalstream.simulator import Webhook

    body = file.read(limits.BODY_BYTES + 1)
    if len(body) > limits.BODY_BYTES:
        raise BadRequestError(f"the file is over {limits.BODY_BYTES // 1024} KiB: send one body, or use `import`")
    webhook = Webhook(event_type, event_id or sha256(body).hexdigest()[:20], body)
    if not all(map(_HEADER_VALUE.fullmatch, (webhook.event_type, webhook.event_id))):
        raise BadRequestError("the event type and id go into headers: write them in ASCII, without spaces")
    return webhook


async def _post(settings: Settings, app: str, webhook: "Webhook") -> None:
    import aiohttp

    from fiscalstream.simulator import play

    url, keys = settings.ingress_url.rstrip("/"), settings.apps[app]
    token = keys.token.get_secret_value() if keys.token else None
    try:
        (status,) = await play([webhook], f"{url}/webhooks/{app}", keys.secret.get_secret_value(), token=token)
    except (aiohttp.ClientError, TimeoutError):
        raise TryAgainError(f"no ingress answers at {url}: start one, or check {PREFIX}INGRESS_URL") from None
    if status != 200:
        refusal = _REFUSALS.get(status, f"is no ingress, it seems: check {PREFIX}INGRESS_URL")
        raise FiscalstreamError(f"{url} answered {status} and {refusal}")


def _about(delivery: Delivery) -> dict[str, str | None]:
    """Where to find what was sent."""
    from fiscalstream.tffiscal.reader import read_fact, read_notice
    from fiscalstream.tffiscal.routing import locate
    from fiscalstream.tffiscal.values import UnreadableError

    about: dict[str, str | None] = {"event_type": delivery.event_type, "event_id": delivery.event_id}
    try:
        address = locate(delivery)
        about = {"event_type": address.event_type, "event_id": address.event_id}
        if address.becomes == "notice":
            return about | {"notice": address.key, "access_key": read_notice(delivery, address)["access_key"]}
        return about | {"subject": address.key, "access_key": read_fact(delivery, address).key}
    except UnreadableError as error:
        return about | {"dead_letter": error.why}
