"""The routes of the query API, as one table. The router, the access check and the OpenAPI document follow from it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel

from fiscalstream import filters, models
from fiscalstream.action_requests import ActionRequest, DismissalRequest, ExpectationRequest, VoidRequest
from fiscalstream.filters import Filters
from fiscalstream.lifecycle.actions import ListName
from streams.queries.router import PEER_PATH
from streams.web.api import actions, changes, handlers, tokens
from streams.web.api.access import ADMIN, OPERATOR, READER, WORKERS, Access
from streams.web.export import as_csv, as_xlsx, files, package

Answer = type[models.Record] | str  # a model, or the media type of a file, or empty for no body


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST", "DELETE"]
    path: str  # `{subject}` matches the rest of the path
    handler: Callable[[web.Request, Any], Awaitable[web.StreamResponse]]
    filters: type[Filters]  # what the query string may hold; the handler gets an instance
    name: str = ""  # its operationId; a route with none is internal, and left out of the OpenAPI document
    summary: str = ""
    answer: Answer = "application/json"
    is_list: bool = False
    access: Access = READER
    body: type[BaseModel] | None = None  # that the request must have, as JSON
    status: int = 200  # of success
    without_body: str = ""  # what a 204 means, where that is another answer
    is_stream: bool = False  # whether it can also answer with server-sent events
    is_action: bool = False  # it takes an idempotency key, and also an array of bodies, which it answers with a page

    async def handle(self, request: web.Request) -> web.StreamResponse:
        return await self.handler(request, self.filters.of(request.query.items()))

    def for_aiohttp(self) -> web.RouteDef:
        # aiohttp matches the decoded path, in which an id may hold a line break.
        return web.route(self.method, self.path.replace("{subject}", r"{subject:[\s\S]+}"), self.handle)


# fmt: off
def _of_actions(name: ListName, body: type[ActionRequest], answer: type[models.Action], does: str) -> list[Route]:
    path, one = f"/v1/{name}", answer.__name__
    return [
        Route("GET", path, partial(actions.listing, name), filters.ActionFilters,
              f"list{one}s", f"{one}s, newest first", answer, is_list=True),
        Route("POST", path, partial(actions.take, body), Filters,
              f"create{one}", does, answer, access=OPERATOR, body=body, status=201, is_action=True),
        Route("DELETE", path + "/{action_id}", partial(actions.undo, name), Filters,
              f"undo{one}", "Undoes it", "", access=OPERATOR, status=204),
    ]


# The first route that matches is used.
ROUTES = (
    Route("GET", "/v1/documents", handlers.documents, filters.DocumentFilters,
          "listDocuments", "Documents that are not merged, newest first", models.Document, is_list=True),
    Route("GET", "/v1/documents/{subject}", handlers.document, filters.WaitFilters,
          "getDocument", "A document, as in its last status record", models.Document,
          without_body="With `wait` or `after`: the time is up, and nothing has come"),
    Route("GET", "/v1/changes", changes.changes, filters.ChangeFilters,
          "listChanges", "The records of the status topic, from a cursor", models.ChangePage, is_stream=True),
    Route("GET", "/v1/keys/{access_key}", handlers.key, filters.AppFilter,
          "getKey", "The status of one access key, whichever key its document shows now", models.KeyStatus),
    Route("GET", "/v1/keys", handlers.known_keys, handlers.KeysFilters,
          "listKnownKeys", "Those of the given access keys that some document has", models.KnownKey, is_list=True),
    Route("GET", "/v1/xml/{access_key}", partial(handlers.file_of_key, "xml"), filters.AppFilter,
          "getXmlOfKey", "The archived XML of an access key", files.CONTENT_TYPES["xml"]),
    Route("GET", "/v1/xml/{subject}", partial(handlers.file_of_subject, "xml"), Filters,
          "getXml", "The archived XML of the key that a document shows", files.CONTENT_TYPES["xml"]),
    Route("GET", "/v1/pdf/{access_key}", partial(handlers.file_of_key, "pdf"), filters.AppFilter,
          "getPdfOfKey", "The archived PDF of an access key", files.CONTENT_TYPES["pdf"]),
    Route("GET", "/v1/pdf/{subject}", partial(handlers.file_of_subject, "pdf"), Filters,
          "getPdf", "The archived PDF of the key that a document shows", files.CONTENT_TYPES["pdf"]),
    Route("GET", "/v1/history/{subject}", handlers.history, filters.Paging,
          "listHistory", "A document's distinct events, in the order applied", models.HistoryEntry, is_list=True),
    Route("GET", "/v1/notices", handlers.notices, filters.NoticeFilters,
          "listNotices", "Notices, newest first", models.Notice, is_list=True),
    Route("GET", "/v1/dead-letters", handlers.dead_letters, filters.DeadLetterFilters,
          "listDeadLetters", "Open dead letters, newest first", models.DeadLetter, is_list=True),
    Route("GET", "/v1/feed", handlers.feed, Filters,
          "getFeed", "When new events last came, and how far the workers lag", models.Feed),
    Route("GET", "/v1/imports", handlers.imports, filters.AppFilter,
          "listImports", "The batches that were imported", models.ImportBatch, is_list=True),
    Route("GET", "/v1/issuers", handlers.issuers, filters.AppFilter,
          "listOwnIssuers", "The company's own tax ids, as the strings in `items`"),
    Route("GET", "/v1/attention", handlers.attention, filters.AttentionFilters,
          "listAttention", "What needs somebody, by default oldest first", models.AttentionItem, is_list=True),
    Route("GET", "/v1/months/{month}.csv", handlers.month_as_csv, filters.IssuerFilters,
          "getMonthAsCsv", "One row for each access key that used up a number", as_csv.CONTENT_TYPE),
    Route("GET", "/v1/months/{month}.xlsx", handlers.month_as_xlsx, filters.IssuerFilters,
          "getMonthAsXlsx", "The same rows, as a workbook", as_xlsx.CONTENT_TYPE),
    Route("GET", "/v1/months/{month}.zip", handlers.month_as_zip, package.PackageFilters,
          "getMonthAsZip", "The accountant's package: the month's XML files, with a summary", package.CONTENT_TYPE),
    Route("GET", "/v1/months/{month}", handlers.month, filters.BookFilters,
          "listBooks", "A month's counts, gaps and doubtful numbers, per issuer, kind, state and series", models.Book,
          is_list=True),
    *_of_actions("dismissals", DismissalRequest, models.Dismissal, "Takes an entry off attention, or a dead letter"),
    *_of_actions("voids", VoidRequest, models.Void, "Records that SEFAZ has voided a range of numbers"),
    *_of_actions("expected", ExpectationRequest, models.Expectation, "Says that a document must get a result"),
    Route("GET", "/v1/tokens", tokens.listing, Filters,
          "listTokens", "The tokens that are not revoked, by name", models.Token, is_list=True, access=ADMIN),
    Route("POST", "/v1/tokens", tokens.create, Filters,
          "createToken", "A new token, with its secret", models.NewToken, access=ADMIN, body=tokens.TokenRequest,
          status=201),
    Route("DELETE", "/v1/tokens/{name}", tokens.revoke, Filters,
          "revokeToken", "Revokes a token, and ends its requests and sessions", "", access=ADMIN, status=204),
    Route("POST", PEER_PATH + "{view}", handlers.for_a_peer, Filters, access=WORKERS),
)
# fmt: on
routes = [route.for_aiohttp() for route in ROUTES]


@web.middleware
async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Applies the route's access rule. Under the API's prefixes, even a 404 or a 405 needs a token."""
    route = getattr(request.match_info.handler, "__self__", None)
    if isinstance(route, Route):
        return await route.access.guard(request, handler)
    if request.path.startswith(("/v1/", PEER_PATH)):
        return await (WORKERS if request.path.startswith(PEER_PATH) else READER).guard(request, handler)
    return await handler(request)
