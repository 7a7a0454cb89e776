"""The month's books, and their download."""

import re
from collections import defaultdict
from datetime import datetime

from aiohttp import web

from fiscalstream.filters import MONTH, BookFilters, IssuerFilters
from fiscalstream.models import Book
from fiscalstream.times import SAO_PAULO
from streams.queries import books
from streams.web.api.context import queries_of
from streams.web.console.addresses import asked
from streams.web.console.rendering import render
from streams.web.export.download import month_file, month_package
from streams.web.export.package import PackageFilters

routes = web.RouteTableDef()


@routes.get("/month")
async def summary(request: web.Request) -> web.Response:
    month = _month(request)
    found = await books.summaries(queries_of(request).router, month, asked(request, BookFilters))
    listed, issuers = [Book.model_validate_json(item) for item in found.items], defaultdict(list)
    for book in listed:
        issuers[book.app, book.issuer_tax_id, book.company_id].append(book)
    return render(
        request,
        "month",
        month=month,
        before=_shifted(month, -1),
        after=_shifted(month, 1),
        books=listed,
        issuers=issuers,
        next=found.next,
    )


@routes.get("/month.csv")
async def csv(request: web.Request) -> web.StreamResponse:
    return await month_file(request, _month(request), "csv", asked(request, IssuerFilters))


@routes.get("/month.xlsx")
async def xlsx(request: web.Request) -> web.StreamResponse:
    return await month_file(request, _month(request), "xlsx", asked(request, IssuerFilters))


@routes.get("/month.zip")
async def package(request: web.Request) -> web.StreamResponse:
    return await month_package(request, _month(request), asked(request, PackageFilters))


def _month(request: web.Request) -> str:
    return request.query.get("month", "").strip() or datetime.now(SAO_PAULO).strftime("%Y-%m")


def _shifted(month: str, by: int) -> str:
    year, index = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + by, 12)
    shifted = f"{year:04}-{index + 1:02}"
    return shifted if re.fullmatch(MONTH, shifted) else month
