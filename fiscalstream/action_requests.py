"""The bodies with which an action is asked for, and the error that refuses one. docs/actions.md describes them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fiscalstream import limits, subjects
from fiscalstream.errors import BadRequestError
from fiscalstream.filters import Subject, TaxId, Text, Time
from fiscalstream.tffiscal.access_key import without_leading_zeros
from fiscalstream.tffiscal.catalogue import KINDS

Refusal = Literal["invalid", "state_needed", "not_found", "not_listed", "changed", "number_used", "key_reused"]


class RefusedError(BadRequestError):
    """Nothing was done. `about` is the field, the subject, the dead letter or the number that stands in the way."""

    def __init__(self, code: Refusal, about: str, message: str) -> None:
        super().__init__(message)
        self.code, self.about = code, about


def _digits_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _digits_as_number(value: object) -> object:
    return int(value) if isinstance(value, str) and re.fullmatch(_DIGITS, value.strip()) else value


# An ERP may hold an id as a number, and a form holds a number as text.
_DIGITS = r"^[0-9]{1,18}$"
_OR_NUMBER = BeforeValidator(_digits_as_text, json_schema_input_type=Text | int)
_OR_TEXT = BeforeValidator(_digits_as_number, json_schema_input_type=int | Annotated[str, Field(pattern=_DIGITS)])
Note = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=limits.NOTE_CHARS)]
Number = Annotated[int, Field(ge=1, le=999_999_999, strict=True), _OR_TEXT]


class ActionRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @property
    def target(self) -> object:
        """What the action applies to. Items of one request with the same target make one action."""
        return self.model_dump(exclude={"note", "version", "submitted_at"})

    @classmethod
    def of(cls, given: object, place: str = "") -> Self:
        """From parsed JSON, or a form's strings. Raises RefusedError, whose message begins with `place`."""
        try:
            return cls.model_validate(given)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = str(error["loc"][0])[:64] if error["loc"] else ""
            fault = f"is not valid: {error['msg'].removeprefix('Value error, ')}"
            if error["type"] == "extra_forbidden":
                fault = f"is not a field: use {', '.join(cls.model_fields)}"
            elif error["type"] == "missing":
                fault = "is missing"
            elif error["type"] == "model_type":
                fault = "must be a JSON object"
            raise RefusedError("invalid", name, f"{place}{name or 'the body'} {fault}") from None

    @classmethod
    def of_each(cls, given: Sequence[object]) -> list[Self]:
        if not 1 <= len(given) <= limits.ACTIONS_AT_ONCE:
            raise RefusedError("invalid", "", f"a list must have from 1 to {limits.ACTIONS_AT_ONCE} items")
        return [cls.of(one, f"item {n}: ") for n, one in enumerate(given, 1)]


class DismissalRequest(ActionRequest):
    subject: Subject | None = None
    """Of an attention entry. Give this or dead_letter."""
    version: Annotated[int, Field(ge=0, lt=10**18, strict=True), _OR_TEXT] | None = None
    """Of the entry's document, as it was seen. If there is a later one, the dismissal is refused."""
    dead_letter: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    """Its id."""
    app: Text | None = None
    """Of the dead letter, where several apps were sent the same body."""
    note: Note
    """Why."""

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if (self.subject is None) == (self.dead_letter is None):
            raise ValueError("give either subject or dead_letter")
        return self


class VoidRequest(ActionRequest):
    app: Text
    issuer_tax_id: TaxId
    """With or without punctuation."""
    kind: Literal["nfe", "nfce"]
    """No other kind's numbers can be voided."""
    state: Annotated[str, Field(pattern=r"^[A-Za-z]{2}$"), AfterValidator(str.upper)] | None = None
    """Such as SP. Needed where the issuer has this series in several states."""
    series: Annotated[str, Field(pattern=r"^[0-9]{1,3}$"), AfterValidator(without_leading_zeros), _OR_NUMBER]
    first: Number
    last: Number
    protocol: Annotated[Note, _OR_NUMBER]
    """That SEFAZ gave for the voiding."""
    note: Note | None = None

    @field_validator("last")
    @classmethod
    def _in_order(cls, last: int, others: ValidationInfo) -> int:
        if last < others.data.get("first", last):
            raise ValueError("it is below first")
        return last


def _has_passed(time: str) -> str:
    if datetime.fromisoformat(time) > datetime.now(UTC) + timedelta(seconds=limits.CLOCK_SKEW_SECONDS):
        raise ValueError("it is in the future")
    return time


class ExpectationRequest(ActionRequest):
    app: Text
    kind: Annotated[str, Field(pattern=f"^({'|'.join(KINDS)})$")]
    company_id: Annotated[Text, _OR_NUMBER]
    """TF Fiscal's empresaId."""
    id: Annotated[Text, _OR_NUMBER]
    """The id under which the document was submitted."""
    submitted_at: Annotated[Time, AfterValidator(_has_passed)] | None = None
    """An ISO 8601 time; UTC if it has no offset. By default, now."""
    note: Note | None = None

    @property
    def subject(self) -> str:
        return subjects.join(self.app, self.kind, self.company_id, self.id)
