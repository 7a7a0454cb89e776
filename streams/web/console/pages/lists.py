"""The pages that are one list of the query API each."""

from aiohttp import web

from fiscalstream.filters import AttentionCriteria, AttentionFilters, DeadLetterFilters, NoticeFilters
from fiscalstream.models import AttentionItem, DeadLetter, Notice
from streams.web.api.context import queries_of
from streams.web.console.fields import asked
from streams.web.console.formats import with_exact_payload
from streams.web.console.rendering import render

routes = web.RouteTableDef()


@routes.get("/attention", name="attention")
async def attention(request: web.Request) -> web.Response:
    queries = queries_of(request)
    found = await queries.attention(asked(request, AttentionFilters, order="urgent"))
    items = [AttentionItem.model_validate_json(item) for item in found.items]
    counts = await queries.attention_counts(asked(request, AttentionCriteria, why="", order=""))
    return render(request, "attention", items=items, next=found.next, counts=counts, names=await queries.issuer_names())


@routes.get("/notices", name="notices")
async def notices(request: web.Request) -> web.Response:
    found = await queries_of(request).notices(asked(request, NoticeFilters))
    items = [with_exact_payload(Notice, item) for item in found.items]
    return render(request, "notices", notices=items, next=found.next)


@routes.get("/dead-letters", name="dead_letters")
async def dead_letters(request: web.Request) -> web.Response:
    found = await queries_of(request).dead_letters(asked(request, DeadLetterFilters))
    items = [DeadLetter.model_validate_json(item) for item in found.items]
    return render(request, "dead_letters", letters=items, next=found.next)
