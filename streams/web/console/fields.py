"""Reading what was typed into a form, and saying which of its fields are wrong."""

import re
from collections.abc import Mapping
from typing import TypeVar

from aiohttp import web
from pydantic import BaseModel, ValidationError

from fiscalstream.errors import BadRequestError
from fiscalstream.filters import Filters
from streams.web.console.addresses import PAGE_SIZE

_M = TypeVar("_M", bound=BaseModel)
_F = TypeVar("_F", bound=Filters)
_PROBLEMS = {"missing": "missing", "string_too_long": "too_long"}
_SHAPES = {
    "issuer_tax_id": "tax_id",
    "month": "month",
    "issued_from": "day",
    "issued_to": "day",
    "first": "number",
    "last": "last",
    "submitted_at": "past",
    "cursor": "cursor",
}


class WrongFieldsError(BadRequestError):
    """`wrong` has each field's problem, as the name of a text of the group `wrong`."""

    def __init__(self, **wrong: str) -> None:
        super().__init__(f"{', '.join(wrong)} is not valid")
        self.wrong = wrong


def wrong_in(error: BadRequestError) -> dict[str, str]:
    """Only a query can tell that a cursor is wrong. Its error message then begins with "cursor"."""
    if isinstance(error, WrongFieldsError):
        return error.wrong
    return {"cursor": "cursor"} if str(error).startswith("cursor ") else {}


def asked(request: web.Request, model: type[_F], **fixed: str) -> _F:
    """The filters in a page's address. Raises WrongFieldsError."""
    given = {**request.query, "limit": str(PAGE_SIZE), **fixed}
    return read(model, given, together={"issued_to": "days_reversed"})


def read(model: type[_M], given: Mapping[str, str], together: Mapping[str, str] | None = None) -> _M:
    """A form sends its blank fields too. `together` is what to mark if each field is valid, and the whole is not."""
    typed = {name: value for name in model.model_fields if (value := given.get(name, "").strip())}
    try:
        return model.model_validate(typed)
    except ValidationError as invalid:
        errors = {str(error["loc"][0]): error["type"] for error in invalid.errors() if error["loc"]}
        wrong = {name: _problem(name, error, typed.get(name, "")) for name, error in errors.items()}
        raise WrongFieldsError(**(wrong or together or {"form": "invalid"})) from None


def looks_like_tax_id(text: str) -> bool:
    """Whatever its check digits."""
    return re.fullmatch(r"[0-9A-Z]{12}[0-9]{2}|[0-9]{11}", re.sub(r"[\s./-]", "", text).upper()) is not None


def _problem(name: str, error: str, value: str) -> str:
    if name == "issuer_tax_id" and looks_like_tax_id(value):
        return "typo"
    return _PROBLEMS.get(error) or _SHAPES.get(name, "invalid")
