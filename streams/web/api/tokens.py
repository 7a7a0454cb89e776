"""The routes that manage tokens. An admin with a scope manages only the tokens that lie within it."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated

import orjson
from aiohttp import web
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import Filters, TaxId, Text
from fiscalstream.models import NewToken, Role, Token
from fiscalstream.times import SAO_PAULO, read_time, write_time
from streams.web.access.caller import API_TOKEN, CALLER
from streams.web.access.ledger import scope_of
from streams.web.api.context import WORKER
from streams.web.api.handlers import json_response
from streams.web.api.problems import problem

NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
_FIXES = {
    "name": "use up to 64 letters, digits, dots, hyphens and underscores, and begin with a letter or a digit",
    "": "send a JSON object with `name` and `role`",
}


def _expiry(value: str) -> str:
    moment = read_time(value)
    if moment and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
        moment = datetime.combine(date.fromisoformat(value) + timedelta(days=1), time(), SAO_PAULO).astimezone(UTC)
    if moment is None or moment <= datetime.now(UTC):
        raise ValueError("it must be a day (YYYY-MM-DD) or an ISO 8601 time that has not passed")
    return write_time(moment)


class TokenRequest(BaseModel):
    # A misspelled limit must not give a token without it.
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True)

    name: str = Field(pattern=NAME, examples=["till-01"])
    role: Role
    issuer_tax_ids: Annotated[list[TaxId], Field(max_length=limits.ISSUERS_PER_TOKEN)] | None = None
    """CNPJs or CPFs, with or without punctuation. With none, the token sees every issuer."""
    app: Text | None = None
    """With none, the token sees every app."""
    expires_at: Annotated[Text, AfterValidator(_expiry)] | None = None
    """An ISO 8601 time; UTC if it has no offset. Or YYYY-MM-DD, for the end of that day in Brasília."""


async def create(request: web.Request, _: Filters) -> web.Response:
    wanted, caller = _wanted(await request.read()), request[CALLER]
    issuers, now = sorted(set(wanted.issuer_tax_ids or ())), datetime.now(UTC).replace(microsecond=0)
    token = Token(**wanted.model_dump() | {"issuer_tax_ids": issuers}, created_at=now, created_by=caller.name)
    if not caller.scope.includes(scope_of(token)):
        return problem(403, f"{caller.name} can make only tokens that are limited to its own issuers and app")
    is_reserved = token.name.upper() == API_TOKEN.name
    secret = None if is_reserved else await request.config_dict[WORKER].tokens.create(token)
    if secret is None:
        return problem(409, f"the name {token.name} is in use: choose another, or revoke that token")
    response = json_response(NewToken(**dict(token), token=secret).model_dump_json().encode())
    response.set_status(201)
    return response


async def listing(request: web.Request, _: Filters) -> web.Response:
    tokens = await request.config_dict[WORKER].tokens.all()
    items = [token.model_dump(mode="json") for token in tokens if request[CALLER].scope.includes(scope_of(token))]
    return json_response(orjson.dumps({"items": items, "next": None}))


async def revoke(request: web.Request, _: Filters) -> web.Response:
    if await request.config_dict[WORKER].tokens.revoke(request.match_info["name"], request[CALLER]):
        return web.Response(status=204)
    return problem(404, "no token has this name: `fiscalstream tokens list` and GET /v1/tokens show the names")


def _wanted(body: bytes) -> TokenRequest:
    try:
        return TokenRequest.model_validate_json(body)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0]) if error["loc"] else ""
        if error["type"] == "extra_forbidden":
            raise BadRequestError(f"{name[:64]} is not a field: use {', '.join(TokenRequest.model_fields)}") from None
        fix = _FIXES.get(name, error["msg"].removeprefix("Value error, "))
        raise BadRequestError(f"{name or 'the body'} is not valid: {fix}") from None
