"""Listing, releasing and discarding what an ingress holds in quarantine."""

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import typer

from fiscalstream.errors import BadRequestError, NeedsOperatorError
from fiscalstream.settings import PREFIX, Settings
from fiscalstream_cli.operating.queues import deliveries, quarantine_in, spool_in
from fiscalstream_cli.output import print_json, print_table
from ingress.disk_queue import DiskQueue, Entry
from ingress.quarantine import LATE, ON_TIME, ON_TIME_WRONG_TOKEN, Quarantine
from ingress.service import credentials_of
from ingress.verify import Credentials

_TABLE_ROWS = 200
_WORDS = {True: "yes", False: "no", None: "no secret here"}


class Choice(NamedTuple):
    """With no ids and no app, everything."""

    ids: Collection[int]
    app: str | None

    def among(self, quarantine: DiskQueue) -> Iterator[Entry]:
        """At its end, raises BadRequestError if an id was not found."""
        wanted, missing = set(self.ids), set(self.ids)
        for page in quarantine.pages():
            for entry in page:
                if (not wanted or entry.id in wanted) and (self.app is None or self.app.lower() == entry.delivery.app):
                    missing.discard(entry.id)
                    yield entry
        if missing:
            raise BadRequestError(f"no such delivery has the id {min(missing)}: see `fiscalstream quarantine list`")


def show(settings: Settings, directory: Path, choice: Choice, *, as_json: bool) -> None:
    """Never prints a body, which is unverified, and may hold links and addresses."""
    apps = credentials_of(settings) if settings.apps else {}
    with quarantine_in(settings, directory) as quarantine:
        entries = (_describe(quarantine, entry, apps) for entry in choice.among(quarantine))
        if as_json:
            for facts in entries:
                print_json(facts)
            return
        rows = [[*row[:-3], *(_WORDS[answer] for answer in row[-3:])] for row in _first_rows(entries)]
        more = sum(1 for _ in entries)
    if not rows:
        print("The quarantine holds nothing" + (" of that app." if choice.app else "."))
        return
    print_table(("Id", "Received", "App", "Event type", "Event id", "On time", "Verifies", "Wrong token"), rows)
    if more:
        print(f"And {more:,} more: --json lists them all.")


def release(settings: Settings, directory: Path, choice: Choice, *, as_json: bool) -> None:
    """Raises, having released the rest, if any of the chosen has to stay."""
    with quarantine_in(settings, directory) as quarantine, spool_in(settings, directory) as spool:
        ids = {entry.id for entry in choice.among(quarantine)}
        outcomes = quarantine.release(spool, credentials_of(settings), lambda entry_id, _: entry_id in ids)
    if as_json:
        print_json({name: outcomes[name] for name in ("released", "unverified", "no_room")})
    elif outcomes["released"]:
        print(
            f"Released {deliveries(outcomes['released'])} to the spool, which a running ingress drains by itself. "
            "For a retired one, run `fiscalstream spool drain`."
        )
    else:
        print("Nothing was released.")
    if outcomes["no_room"]:
        raise NeedsOperatorError(
            f"the spool has no room for {deliveries(outcomes['no_room'])}: drain it, and release again"
        )
    if outcomes["unverified"]:
        raise NeedsOperatorError(
            f"no secret verifies {deliveries(outcomes['unverified'])}, still in quarantine: "
            f"set {PREFIX}APPS__<APP>__SECRET or __PREVIOUS_SECRET to the one in use then, or discard"
        )


def discard(settings: Settings, directory: Path, choice: Choice, *, is_sure: bool, as_json: bool) -> None:
    """Deletes only what the prompt counted, not what arrived while it waited for an answer."""
    apps = credentials_of(settings) if settings.apps else {}
    with quarantine_in(settings, directory) as quarantine:
        repeats, authentic = {}, 0
        for entry in choice.among(quarantine):
            repeats[entry.id] = quarantine.repeats(entry.id)
            authentic += quarantine.best_attempt(entry, apps).is_signed
        if repeats and not is_sure:
            warning = f" ({authentic:,} authentic, which `release` would keep)" if authentic else ""
            question = f"TF Fiscal will not send these again. Delete {deliveries(len(repeats))}{warning} for good?"
            typer.confirm(question, abort=True, err=True)
        discarded = quarantine.discard(repeats)
    if as_json:
        print_json({"discarded": discarded})
    else:
        print(f"Discarded {deliveries(discarded)}.")


def _first_rows(entries: Iterator[dict[str, Any]]) -> list[list[Any]]:
    return [list(entry.values()) for entry in islice(entries, _TABLE_ROWS)]


def _describe(quarantine: Quarantine, entry: Entry, apps: Mapping[str, Credentials]) -> dict[str, Any]:
    delivery, note, is_signed = quarantine.best_attempt(entry, apps)
    return {
        "id": entry.id,
        **{name: getattr(delivery, name) for name in ("received_at", "app", "event_type", "event_id")},
        "on_time": note in (ON_TIME, ON_TIME_WRONG_TOKEN),
        "verifies": is_signed if delivery.app in apps else None,
        "wrong_token": note not in (ON_TIME, LATE),
    }
