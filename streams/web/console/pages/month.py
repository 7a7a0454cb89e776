"""Closing a month: its totals, what stands in the way, the documents behind each count, and the downloads."""

import re
from collections import Counter, defaultdict
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import orjson
from aiohttp import web
from pydantic import Field

from fiscalstream.filters import MONTH, AttentionCriteria, BookFilters, BookKeyFilters, Filters, IssuerFilters, Month
from fiscalstream.lifecycle import ranges
from fiscalstream.times import SAO_PAULO
from streams.queries import closing
from streams.queries.closing import BookDetail
from streams.web.api.context import WORKER, queries_of
from streams.web.console.addresses import PAGE_SIZE
from streams.web.console.fields import asked
from streams.web.console.rendering import render
from streams.web.export.download import month_file, month_package
from streams.web.export.package import PackageFilters

routes = web.RouteTableDef()


class _Month(Filters):
    month: Month | None = None


class _Skipped(Filters):
    cursor: int = Field(0, ge=0)


class Totals(NamedTuple):
    """The totals of all the month's books, not only those on the page."""

    counts: Counter[str]
    amounts: dict[str, Decimal]
    # What keeps the month from being ready, each with how many there are.
    obstacles: dict[str, int]


@routes.get("/month", name="month")
async def summary(request: web.Request) -> web.Response:
    queries, month, wanted = queries_of(request), _month(request), asked(request, IssuerFilters)
    skipped = asked(request, _Skipped).cursor
    books, cursor = await closing.books(queries.router, month, BookFilters(**wanted.given()))
    while cursor:
        more, cursor = await closing.books(queries.router, month, BookFilters(cursor=cursor, **wanted.given()))
        books += more
    open_items = await queries.attention_counts(AttentionCriteria(month=month, **wanted.given()))
    issuers = defaultdict(list)
    for book in books[skipped : skipped + PAGE_SIZE]:
        issuers[book.app, book.issuer_tax_id, book.company_id].append(book)
    return render(
        request,
        "month",
        month=month,
        before=_shifted(month, -1),
        after=_shifted(month, 1),
        is_over=month < _this_month(),
        totals=totals(books, open_items.total(), has_archive=bool(request.config_dict[WORKER].settings.archive_url)),
        issuers=issuers,
        count_of=ranges.count,
        names=await queries.issuer_names(),
        next=str(skipped + PAGE_SIZE) if books[skipped + PAGE_SIZE :] else None,
    )


def totals(books: list[BookDetail], open_items: int, *, has_archive: bool) -> Totals:
    """An obstacle must be fixable: gaps count only in kinds that can be voided, and XML only with an archive."""
    counts, amounts = Counter[str](), defaultdict[str, Decimal](Decimal)
    obstacles = {"open": open_items, "gaps": 0, "doubtful": 0}
    for book in books:
        counts.update(book.counts)
        for direction, amount in book.totals.items():
            amounts[direction] += Decimal(amount)
        if book.void_by:
            obstacles["gaps"] += ranges.count(book.gaps)
            obstacles["doubtful"] += ranges.count(book.doubtful)
    if has_archive:
        obstacles["xml"] = sum(book.without_xml for book in books)
    return Totals(counts, amounts, obstacles)


@routes.get("/month-documents")
async def documents(request: web.Request) -> web.Response:
    """One row for each key that the month's books count, which the list of documents cannot give."""
    queries, month, wanted = queries_of(request), _month(request), asked(request, BookKeyFilters)
    found = await closing.keys(queries.router, month, wanted)
    rows, names = [orjson.loads(item) for item in found.items], await queries.issuer_names()
    return render(request, "month_documents", month=month, wanted=wanted, rows=rows, next=found.next, names=names)


@routes.get("/month.csv", name="month.csv")
async def csv(request: web.Request) -> web.StreamResponse:
    return await month_file(request, _month(request), "csv", asked(request, IssuerFilters))


@routes.get("/month.xlsx", name="month.xlsx")
async def xlsx(request: web.Request) -> web.StreamResponse:
    return await month_file(request, _month(request), "xlsx", asked(request, IssuerFilters))


@routes.get("/month.zip", name="month.zip")
async def package(request: web.Request) -> web.StreamResponse:
    return await month_package(request, _month(request), asked(request, PackageFilters))


def _month(request: web.Request) -> str:
    return asked(request, _Month).month or _this_month()


def _this_month() -> str:
    return datetime.now(SAO_PAULO).strftime("%Y-%m")


def _shifted(month: str, by: int) -> str:
    year, index = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + by, 12)
    shifted = f"{year:04}-{index + 1:02}"
    return shifted if re.fullmatch(MONTH, shifted) else month
