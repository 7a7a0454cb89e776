"""One document: its state, its attention entry, its timeline and its notices."""

from aiohttp import web
from pydantic import Field

from fiscalstream import subjects
from fiscalstream.filters import AccessKey, ActionFilters, AppFilter, AttentionFilters, NoticeFilters, Paging
from fiscalstream.models import AttentionItem, Dismissal, Document, HistoryEntry, KeyStatus, Notice
from streams.queries.queries import Queries
from streams.web.api.context import queries_of
from streams.web.console.fields import asked
from streams.web.console.formats import with_exact_payload
from streams.web.console.rendering import render
from streams.web.console.timeline import timeline
from streams.web.export import files

routes = web.RouteTableDef()
_NOTICES = _DISMISSALS = 10


class _Wanted(Paging):
    subject: str = Field(min_length=1)
    key: AccessKey | None = None  # that the reader asked about


class _WantedFile(AppFilter):
    key: AccessKey
    form: files.Form


@routes.get("/document")
async def document(request: web.Request) -> web.Response:
    queries, wanted = queries_of(request), asked(request, _Wanted)
    subject = subjects.canonical(wanted.subject)
    found = await queries.document(subject)
    if found is None:
        return render(request, "trouble", status=404, trouble="no_document", detail=subject)
    shown, history = Document.model_validate_json(found), await queries.history(subject, wanted)
    entries = [with_exact_payload(HistoryEntry, item) for item in history.items]
    answer = await queries.key(wanted.key, shown.app) if wanted.key else None
    listed = await queries.attention(AttentionFilters(subject=subject))
    dismissals = await queries.actions("dismissals", ActionFilters(subject=subject, limit=_DISMISSALS))
    return render(
        request,
        "document",
        document=shown,
        key=KeyStatus.model_validate(answer) if answer else None,
        steps=timeline(shown, entries, from_the_start=wanted.cursor is None),
        next=history.next,
        entry=next(map(AttentionItem.model_validate_json, listed.items), None),
        dismissals=[Dismissal.model_validate_json(item) for item in dismissals.items],
        names=await queries.issuer_names(),
        notices=await _notices(queries, shown),
    )


@routes.get("/file")
async def file(request: web.Request) -> web.Response:
    wanted = asked(request, _WantedFile)
    found = await files.of_key(request, wanted.form, wanted.key, wanted.app)
    return render(request, "trouble", status=404, trouble="no_file", detail=wanted.key) if found is None else found


async def _notices(queries: Queries, document: Document) -> list[Notice]:
    """The latest that name its key or its id. Ids are reused, so one with another key or kind is left out."""
    keys = {None, document.access_key, *(other.access_key for other in document.other_keys)}
    found: dict[str, Notice] = {}
    for name, value in (("access_key", document.access_key), ("document_id", document.id)):
        if value:
            wanted = NoticeFilters.model_validate({"app": document.app, name: value, "limit": _NOTICES})
            for item in (await queries.notices(wanted)).items:
                notice = with_exact_payload(Notice, item)
                if name == "access_key" or (notice.access_key in keys and notice.kind in (None, document.kind)):
                    found[notice.event_id] = notice
    return sorted(found.values(), key=lambda notice: notice.received_at, reverse=True)[:_NOTICES]
