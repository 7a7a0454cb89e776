"""Whether a request can be granted, by what the caller's queries show now. Each function raises RefusedError if not."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from fiscalstream import subjects
from fiscalstream.action_requests import DismissalRequest, ExpectationRequest, RefusedError, VoidRequest
from fiscalstream.filters import DeadLetterFilters
from fiscalstream.lifecycle import actions, attention
from fiscalstream.lifecycle.books import UNUSED, BookId, issuer_of, stand_in_for
from fiscalstream.lifecycle.fields import State
from fiscalstream.tffiscal.access_key import issuer_in
from streams.queries import issuers
from streams.queries.queries import Queries


class CheckedAction(NamedTuple):
    """An action that has passed its checks, without the fields that all actions of its request share."""

    app: str
    type: type[actions.Action]
    fields: dict[str, Any]


async def dismissals(queries: Queries, asked: Sequence[DismissalRequest]) -> list[CheckedAction]:
    listed = await queries.entries_of([one.subject for one in asked if one.subject])
    return [
        await (_entry(queries, one, listed.get(one.subject)) if one.subject else _letter(queries, one)) for one in asked
    ]


async def voids(queries: Queries, asked: Sequence[VoidRequest]) -> list[CheckedAction]:
    ours = {(app, issuer) for app, issuer in await queries.router.collect("own_issuers")}
    aliases, checked = await issuers.aliases(queries.router), []
    for one in asked:
        app, issuer = one.app, one.issuer_tax_id
        if (app, issuer) not in ours:
            raise RefusedError("not_found", issuer, f"the app {app} has no issuer {issuer}: /v1/issuers lists them")
        book = BookId(app, issuer, one.kind, await _state(queries, one), one.series)
        of: dict[str, Any] = {"names": aliases.names_of(book.name), "low": one.first, "high": one.last}
        async for page in queries.router.pages("numbers", None, **of, documents_of=None):
            if used := next((number for (number, _, _, _, standing, _), _ in page if standing not in UNUSED), None):
                raise RefusedError("number_used", str(used), f"number {used} is used, so it cannot have been voided")
        key = subjects.join(app, f"voided-{issuer}-{one.kind}-{one.series}-{one.first}")
        fields = one.model_dump(exclude={"app"}) | {"state": book.state, "key": key, "issuers": [issuer]}
        checked.append(CheckedAction(app, actions.Voided, fields))
    return checked


async def expected(queries: Queries, asked: Sequence[ExpectationRequest], now: str) -> list[CheckedAction]:
    scope, checked = await queries.scope_with_companies(), []
    for one in asked:
        company = stand_in_for(one.app, one.company_id)
        if not scope.has(one.app, company):
            message = f"this token sees no company {one.company_id} in the app {one.app}"
            raise RefusedError("not_found", one.company_id, message)
        fields = {"key": one.subject, "issuers": [company], "note": one.note, "submitted_at": one.submitted_at or now}
        checked.append(CheckedAction(one.app, actions.Expected, fields))
    return checked


async def _entry(queries: Queries, asked: DismissalRequest, entry: State | None) -> CheckedAction:
    subject = asked.subject or ""
    if entry is None:
        if await queries.document(subject) or await queries.actions_by("dismissals", "subject", [subject]):
            raise RefusedError("not_listed", subject, f"{subject} does not need attention, or was dismissed already")
        raise RefusedError("not_found", subject, f"no entry of /v1/attention has the subject {subject}")
    (app, *names), document, covers = subjects.split(subject), entry["document"], {entry["why"]}
    if entry["why"] == "no_answer":
        its_issuers: set[str | None] = {stand_in_for(app, names[1])}
    elif entry["why"] == "email_failed":
        its_issuers = {entry["issuer"]}
    else:
        if asked.version not in (None, document["version"]):
            raise RefusedError("changed", subject, f"{subject} is now at version {document['version']}: look again")
        its_issuers = {issuer_of(document), *(issuer_in(other["access_key"]) for other in document["other_keys"])}
        covers |= attention.matters_of(document, int(time.time() * 1000))
    fields = {"key": subject, "issuers": sorted(filter(None, its_issuers)), "note": asked.note}
    return CheckedAction(app, actions.Dismissed, fields | {"why": entry["why"], "covers": sorted(covers)})


async def _letter(queries: Queries, asked: DismissalRequest) -> CheckedAction:
    name = asked.dead_letter or ""
    letters = [*map(orjson.loads, (await queries.dead_letters(DeadLetterFilters(app=asked.app, id=name))).items)]
    if not letters:
        raise RefusedError("not_found", name, f"/v1/dead-letters has no letter with the id {name}")
    if len({letter["app"] for letter in letters}) > 1:
        raise RefusedError("invalid", "app", f"several apps have the dead letter {name}: give `app`")
    fields = {"key": letters[0]["key"], "issuers": [], "note": asked.note, "why": letters[0]["reason"]}
    return CheckedAction(letters[0]["app"], actions.LetterDismissed, fields | {"dead_letter": name})


async def _state(queries: Queries, asked: VoidRequest) -> str:
    """The state (UF) of the series' book. For a series that has no book yet, the issuer's state."""
    names = await queries.router.collect("books_of", app=asked.app, issuer=asked.issuer_tax_id)
    books = [book for book in (BookId.named(name) for (name,) in names) if book.state]
    known = sorted({book.state for book in books})
    if asked.state:
        if known and asked.state not in known:
            raise RefusedError("invalid", "state", f"state is not valid: this issuer's are {', '.join(known)}")
        return asked.state
    states = sorted({book.state for book in books if (book.kind, book.series) == (asked.kind, asked.series)}) or known
    if len(states) != 1:
        raise RefusedError("state_needed", "state", f"state is needed: give {' or '.join(states) or 'one such as SP'}")
    return states[0]
