"""The query API as OpenAPI 3.1."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from fiscalstream import filters, limits, models
from fiscalstream.tffiscal.catalogue import KINDS
from streams.web.actions.desk import IDEMPOTENCY_KEY
from streams.web.api import tokens
from streams.web.api.actions import IDEMPOTENCY_HEADER
from streams.web.api.changes import EVENT_STREAM
from streams.web.api.contracts.schemas import VERSION, Json, Untitled, components, reference
from streams.web.api.routes import ROUTES, Route


def operations(routes: Iterable[Route]) -> Iterator[Route]:
    """The public routes. An OpenAPI path parameter cannot hold a slash, so a subject is spelled out in both forms."""
    for route in filter(lambda route: route.name, routes):
        yield replace(route, path=route.path.replace("{subject}", "{app}/{kind}/{company_id}/{id}"))
        if "{subject}" in route.path:
            yield replace(
                route,
                path=route.path.replace("{subject}", "{app}/{kind}/{access_key}"),
                name=re.sub("^[a-z]+", r"\g<0>KeyOnly", route.name),
                summary=f"{route.summary}, for a note known by its access key alone",
            )


OPERATIONS = tuple(operations(ROUTES))
_IN_PATH: dict[str, Json] = {
    "app": {"examples": ["shop"]},
    "kind": {"enum": list(KINDS), "examples": ["nfce"]},
    "company_id": {"examples": ["7001"]},
    "id": {"examples": ["PDV01-000001"]},
    "access_key": {},
    "month": {"pattern": filters.MONTH, "examples": ["2026-12"]},
    "action_id": {},
    "name": {"pattern": tokens.NAME, "examples": ["till-01"]},
}
_PROBLEMS = {
    "400": ("BadRequest", "An unknown filter or an impossible value. In plain text: a URL over 8,190 bytes.", None),
    "401": ("Unauthorized", "The token is missing, wrong, revoked or expired.", "WWW-Authenticate"),
    "403": ("Forbidden", "The token's role is too low, or it asks for a token that sees more than itself.", None),
    "404": ("NotFound", "Nothing that the token sees has this name, or the archive has no such file.", None),
    "409": ("Conflict", "The name or a number is in use, or the entry has changed or gone.", None),
    "413": ("TooLarge", "The body is over 1 MiB.", None),
    "422": ("KeyReused", "The Idempotency-Key was used with another body.", None),
    "503": (
        "Unavailable",
        "A worker is recovering, out of reach, or at its limit of waits or streams. An action may still take effect.",
        "Retry-After",
    ),
}
_LAST_EVENT_ID = {
    "name": "Last-Event-ID",
    "in": "header",
    "description": "With `Accept: text/event-stream`: the `id` of the last event received. It replaces `cursor`.",
    "schema": {"type": "string"},
}
_IDEMPOTENCY_KEY = {
    "name": IDEMPOTENCY_HEADER,
    "in": "header",
    "description": "A repeat with the same key and body gets the first answer, and does nothing.",
    "schema": {"type": "string", "pattern": IDEMPOTENCY_KEY},
}
_ABOUT = """\
Any worker answers for all, and never with anything older than the status topic has published.
A token that is limited to issuers or to an app gets every answer as if nothing else existed.
Ignore fields, flags and statuses that you do not know."""


def document(described: Sequence[Route] = OPERATIONS) -> Json:
    answers = [operation.answer for operation in described if not isinstance(operation.answer, str)]
    pages = {_page_name(o.answer): _page(o.answer) for o in described if o.is_list and not isinstance(o.answer, str)}
    paths: Json = {}
    for operation in described:
        paths.setdefault(operation.path, {})[operation.method.lower()] = _operation(operation)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Fiscalstream's query API", "version": VERSION, "description": _ABOUT},
        "paths": paths,
        "components": {
            "securitySchemes": {"apiToken": {"type": "http", "scheme": "bearer"}},
            "responses": {name: _problem(name, about, header) for name, about, header in _PROBLEMS.values()},
            "schemas": components(*answers, *(o.body for o in described if o.body), models.Problem) | pages,
        },
    }


def _operation(operation: Route) -> Json:
    in_path = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1} | _IN_PATH[name]}
        for name in re.findall(r"{(\w+)}", operation.path)
    ]
    in_query = operation.filters.model_json_schema(schema_generator=Untitled)["properties"]
    in_header = [_LAST_EVENT_ID] * operation.is_stream + [_IDEMPOTENCY_KEY] * operation.is_action
    applies = {"403": operation.access.role != "reader", "409": operation.status == 201, "413": bool(operation.body)}
    applies |= {"404": bool(in_path) or operation.is_action, "422": operation.is_action}
    problems = {
        status: {"$ref": f"#/components/responses/{name}"}
        for status, (name, _, _) in _PROBLEMS.items()
        if applies.get(status, True)
    }
    success = {"description": operation.summary} | ({"content": _content(operation)} if operation.answer else {})
    if operation.without_body:
        problems = {"204": {"description": operation.without_body}} | problems
    body = operation.body and {"required": True, "content": {"application/json": {"schema": _body(operation)}}}
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "security": [{"apiToken": [operation.access.role]}],
        "parameters": in_path + [_filter(name, schema) for name, schema in in_query.items()] + in_header,
        **({"requestBody": body} if body else {}),
        "responses": {str(operation.status): success} | problems,
    }


def _body(operation: Route) -> Json:
    assert operation.body
    one = reference(operation.body)
    several = {"type": "array", "items": one, "minItems": 1, "maxItems": limits.ACTIONS_AT_ONCE}
    return {"oneOf": [one, several]} if operation.is_action else one


def _filter(name: str, schema: Json) -> Json:
    """Drops null from the schema: a filter that is not wanted is left out of the URL."""
    about = {"description": schema.pop("description")} if "description" in schema else {}
    return {"name": name, "in": "query", **about, "schema": schema["anyOf"][0] if "anyOf" in schema else schema}


def _content(operation: Route) -> Json:
    if isinstance(operation.answer, str):
        return {operation.answer.partition(";")[0]: {}}
    page = {"$ref": f"#/components/schemas/{_page_name(operation.answer)}"}
    schema = page if operation.is_list else reference(operation.answer)
    content: Json = {"application/json": {"schema": {"oneOf": [schema, page]} if operation.is_action else schema}}
    return content | ({EVENT_STREAM: {}} if operation.is_stream else {})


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
