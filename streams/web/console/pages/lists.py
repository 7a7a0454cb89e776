"""The pages that are one list of the query API each."""

from aiohttp import web

from fiscalstream.filters import AttentionFilters, DeadLetterFilters, NoticeFilters
from fiscalstream.models import AttentionItem, DeadLetter, Notice
from streams.web.api.context import queries_of
from streams.web.console.addresses import asked
from streams.web.console.formats import with_exact_payload
from streams.web.console.rendering import render

routes = web.RouteTableDef()


@routes.get("/attention")
async def attention(request: web.Request) -> web.Response:
    queries = queries_of(request)
    found = await queries.attention(asked(request, AttentionFilters))
    items = [AttentionItem.model_validate_json(item) for item in found.items]
    return render(request, "attention", items=items, next=found.next, counts=await queries.attention_counts())


@routes.get("/notices")
async def notices(request: web.Request) -> web.Response:
    found = await queries_of(request).notices(asked(request, NoticeFilters))
    items = [with_exact_payload(Notice, item) for item in found.items]
    return render(request, "notices", notices=items, next=found.next)


@routes.get("/dead-letters")
async def dead_letters(request: web.Request) -> web.Response:
    found = await queries_of(request).dead_letters(asked(request, DeadLetterFilters))
    items = [DeadLetter.model_validate_json(item) for item in found.items]
    return render(request, "dead_letters", letters=items, next=found.next)
