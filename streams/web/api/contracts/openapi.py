"""The query API as OpenAPI 3.1."""

import re
from typing import NamedTuple

from fiscalstream import filters, models
from fiscalstream.tffiscal.catalogue import KINDS
from streams.web.api.contracts.schemas import VERSION, Json, Untitled, components, reference
from streams.web.export import as_csv, as_xlsx


class Operation(NamedTuple):
    name: str
    path: str
    filters: type[filters.Filters]
    answer: type[models.Record] | str  # a model, or the media type of a file
    summary: str
    is_list: bool = False


# A path parameter cannot hold a slash, so a subject is spelled out in its two forms.
_BY_ID, _BY_KEY = "{app}/{kind}/{company_id}/{id}", "{app}/nfe/{access_key}"
# fmt: off
OPERATIONS = (
    Operation("listDocuments", "/v1/documents", filters.DocumentFilters, models.Document,
              "Documents, newest first, less the merged", is_list=True),
    Operation("getDocument", f"/v1/documents/{_BY_ID}", filters.Filters, models.Document,
              "A document, as in its last status record"),
    Operation("getKeyOnlyDocument", f"/v1/documents/{_BY_KEY}", filters.Filters, models.Document,
              "A document known by its access key alone"),
    Operation("getKey", "/v1/keys/{access_key}", filters.AppFilter, models.KeyStatus,
              "How one access key stands, whichever key its document shows now"),
    Operation("listHistory", f"/v1/history/{_BY_ID}", filters.Paging, models.HistoryEntry,
              "A document's distinct events, in the order applied", is_list=True),
    Operation("listKeyOnlyHistory", f"/v1/history/{_BY_KEY}", filters.Paging, models.HistoryEntry,
              "A key-only document's distinct events, in the order applied", is_list=True),
    Operation("listNotices", "/v1/notices", filters.NoticeFilters, models.Notice,
              "Notices, newest first", is_list=True),
    Operation("listDeadLetters", "/v1/dead-letters", filters.DeadLetterFilters, models.DeadLetter,
              "Dead letters that no replay has resolved, newest first", is_list=True),
    Operation("getFeed", "/v1/feed", filters.Filters, models.Feed,
              "When new events last came, and how far the workers lag"),
    Operation("listAttention", "/v1/attention", filters.AttentionFilters, models.AttentionItem,
              "Documents that need somebody, oldest first", is_list=True),
    Operation("listBooks", "/v1/months/{month}", filters.BookFilters, models.Book,
              "A month's counts, gaps and doubtful numbers, per issuer, kind, state and series", is_list=True),
    Operation("getMonthAsCsv", "/v1/months/{month}.csv", filters.IssuerFilters, as_csv.CONTENT_TYPE,
              "One row for each access key that used up a number"),
    Operation("getMonthAsXlsx", "/v1/months/{month}.xlsx", filters.IssuerFilters, as_xlsx.CONTENT_TYPE,
              "The same rows, as a workbook"),
)
# fmt: on
_IN_PATH: dict[str, Json] = {
    "app": {"examples": ["shop"]},
    "kind": {"enum": list(KINDS), "examples": ["nfce"]},
    "company_id": {"examples": ["7001"]},
    "id": {"examples": ["PDV01-000001"]},
    "access_key": {},
    "month": {"pattern": filters.MONTH, "examples": ["2026-12"]},
}
_PROBLEMS = {
    "400": ("BadRequest", "An unknown filter or an impossible value. In plain text: a URL over 8,190 bytes.", None),
    "401": ("Unauthorized", "The token is missing or wrong.", "WWW-Authenticate"),
    "404": ("NotFound", "There is no such thing.", None),
    "503": ("Unavailable", "A worker that owns part of the answer is recovering or out of reach.", "Retry-After"),
}
_ABOUT = """\
Any worker answers for all, and never with anything older than the status topic has published.
Ignore fields, flags and statuses that you do not know."""


def document() -> Json:
    answers = [operation.answer for operation in OPERATIONS if not isinstance(operation.answer, str)]
    pages = {_page_name(o.answer): _page(o.answer) for o in OPERATIONS if o.is_list and not isinstance(o.answer, str)}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fiscalstream's query API", "version": VERSION, "description": _ABOUT},
        "security": [{"apiToken": []}],
        "paths": {operation.path: {"get": _operation(operation)} for operation in OPERATIONS},
        "components": {
            "securitySchemes": {"apiToken": {"type": "http", "scheme": "bearer"}},
            "responses": {name: _problem(name, about, header) for name, about, header in _PROBLEMS.values()},
            "schemas": components(*answers, models.Problem) | pages,
        },
    }


def _operation(operation: Operation) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1} | _IN_PATH[name]}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    in_query = operation.filters.model_json_schema(schema_generator=Untitled)["properties"]
    problems = {
        status: {"$ref": f"#/components/responses/{name}"}
        for status, (name, _, _) in _PROBLEMS.items()
        if status != "404" or in_path
    }
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "parameters": in_path + [_filter(name, schema) for name, schema in in_query.items()],
        "responses": {"200": {"description": operation.summary, "content": _content(operation)}} | problems,
    }


def _filter(name: str, schema: Json) -> Json:
    """A filter is left out, never null."""
    about = {"description": schema.pop("description")} if "description" in schema else {}
    return {"name": name, "in": "query", **about, "schema": schema["anyOf"][0] if "anyOf" in schema else schema}


def _content(operation: Operation) -> Json:
    if isinstance(operation.answer, str):
        return {operation.answer.partition(";")[0]: {}}
    page = {"$ref": f"#/components/schemas/{_page_name(operation.answer)}"}
    return {"application/json": {"schema": page if operation.is_list else reference(operation.answer)}}


def _page_name(item: type[models.Record]) -> str:
    return f"{item.__name__}Page"


def _page(item: type[models.Record]) -> Json:
    page = models.Page.model_json_schema(schema_generator=Untitled)
    page["properties"]["items"]["items"] = reference(item)
    return page | {"title": _page_name(item)}


def _problem(name: str, about: str, header: str | None) -> Json:
    headers = {"headers": {header: {"required": True, "schema": {"type": "string"}}}} if header else {}
    content = {"application/problem+json": {"schema": reference(models.Problem)}}
    if name == "BadRequest":
        content["text/plain"] = {}
    return {"description": about, **headers, "content": content}
