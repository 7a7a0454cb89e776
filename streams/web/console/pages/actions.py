"""What an operator does, and the list of all that was done. A refused form comes back as it was filled in."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any, Literal

from aiohttp import web
from multidict import MultiDict

from fiscalstream import limits
from fiscalstream.action_requests import DismissalRequest, ExpectationRequest, RefusedError, VoidRequest
from fiscalstream.errors import TryAgainError
from fiscalstream.filters import ActionFilters, AttentionFilters, DeadLetterFilters, Filters, Text
from fiscalstream.models import Action, AttentionItem, DeadLetter, Dismissal, Expectation, Void
from fiscalstream.times import SAO_PAULO
from streams.web.access.caller import CALLER
from streams.web.api.context import desk_of, queries_of
from streams.web.console import forms
from streams.web.console.addresses import redirect, with_done
from streams.web.console.fields import WrongFieldsError, asked, read
from streams.web.console.rendering import render

routes = web.RouteTableDef()
ListName = Literal["dismissals", "voids", "expected"]
_MODELS: dict[ListName, type[Action]] = {"dismissals": Dismissal, "voids": Void, "expected": Expectation}
_MOST_TICKED = 200  # more than a page's 50, since ticked entries that have left the page are still sent


class _Listed(Filters):
    list: ListName = "dismissals"


class _Undone(_Listed):
    id: Text


@routes.get("/actions", name="actions")
async def listing(request: web.Request) -> web.Response:
    queries, name = queries_of(request), asked(request, _Listed).list
    found = await queries.actions(name, asked(request, ActionFilters, with_undone="true"))
    items = [_MODELS[name].model_validate_json(item) for item in found.items]
    return render(request, "actions", items=items, next=found.next, names=await queries.issuer_names())


@routes.post("/dismiss")
async def dismiss(request: web.Request) -> web.Response:
    """Each `entry` is a subject, and after a space the version that was shown. Each `letter` is an id and its app."""
    form, queries = await forms.submitted(request), queries_of(request)
    ticked = [
        dict(zip(fields, value.split(" ", 1), strict=False))
        for name, fields in (("entry", ("subject", "version")), ("letter", ("dead_letter", "app")))
        for value in dict.fromkeys(form.getall(name, ()))
    ]
    if len(ticked) > _MOST_TICKED:
        raise web.HTTPRequestEntityTooLarge(_MOST_TICKED, len(ticked))

    def requests() -> list[DismissalRequest]:
        if not ticked:
            raise WrongFieldsError(form="none_ticked")
        return [read(DismissalRequest, one | {"note": form.get("note", "")}) for one in ticked]

    async def as_they_are_now() -> dict[str, Any]:
        entries, letters = [], []
        for one in ticked:
            if "subject" in one:
                entries += (await queries.attention(read(AttentionFilters, {"subject": one["subject"]}))).items
            else:
                wanted = read(DeadLetterFilters, {"id": one["dead_letter"], "app": one.get("app", "")})
                letters += (await queries.dead_letters(wanted)).items
        return {
            "items": [AttentionItem.model_validate_json(item) for item in entries],
            "letters": [DeadLetter.model_validate_json(item) for item in letters],
            "names": await queries.issuer_names(),
        }

    return await _take(request, form, "dismissals", requests, as_they_are_now)


@routes.post("/void")
async def void(request: web.Request) -> web.Response:
    form = await forms.submitted(request)
    return await _take(request, form, "voids", lambda: [read(VoidRequest, form)])


@routes.get("/expect")
async def expect_form(request: web.Request) -> web.Response:
    if not request[CALLER].has_role("operator"):
        raise forms.ReaderOnlyError
    apps = sorted({count["app"] for count in (await queries_of(request).feed())["documents"]})
    typed = {"app": apps[0]} if len(apps) == 1 else {}
    return render(request, "expected", apps=apps, typed=typed, refusal=None, is_live=False)


@routes.post("/expect")
async def expect(request: web.Request) -> web.Response:
    form = await forms.submitted(request)

    def requests() -> list[ExpectationRequest]:
        ids = list(dict.fromkeys(filter(None, map(str.strip, form.get("id", "").splitlines())))) or [""]
        if len(ids) > limits.ACTIONS_AT_ONCE:
            raise WrongFieldsError(id="too_many")
        submitted_at = _in_brasilia(form.get("submitted_at", "").strip())
        return [read(ExpectationRequest, {**form, "id": one, "submitted_at": submitted_at}) for one in ids]

    return await _take(request, form, "expected", requests)


@routes.post("/undo")
async def undo(request: web.Request) -> web.Response:
    form = await forms.submitted(request)
    wanted = read(_Undone, form)
    try:
        await desk_of(request).undo(wanted.list, wanted.id)
    except RefusedError:
        return render(request, "trouble", status=404, trouble="no_action", detail=None)
    return redirect(with_done(form.get("next", ""), "undone"))


async def _take(
    request: web.Request,
    form: MultiDict[str],
    name: ListName,
    requests: Callable[[], Sequence[DismissalRequest | VoidRequest | ExpectationRequest]],
    more: Callable[[], Awaitable[dict[str, Any]]] | None = None,
) -> web.Response:
    """The template of a refused form is `name`, and `more` gives what else it shows."""
    wrong, about = {}, ""
    try:
        await desk_of(request).take(requests(), forms.idempotency_key(form))
    except WrongFieldsError as error:
        status, refusal, wrong = 400, error.wrong.get("form", "invalid"), error.wrong
    except RefusedError as error:
        status = {"invalid": 400, "state_needed": 400, "not_found": 404}.get(error.code, 409)
        refusal, about = error.code, error.about
        wrong = {about: "invalid" if refusal == "invalid" else "missing"} if status == 400 else {}
    except TryAgainError:
        return render(request, "try_again", status=503, typed=form)
    else:
        return redirect(with_done(form.get("next", ""), name))
    shown = await more() if more else {}
    return render(request, name, status=status, typed=form, wrong=wrong, refusal=refusal, about=about, **shown)


def _in_brasilia(typed: str) -> str:
    """A form's time has no zone."""
    try:
        return typed and datetime.fromisoformat(typed).replace(tzinfo=SAO_PAULO).isoformat()
    except ValueError:
        raise WrongFieldsError(submitted_at="past") from None
