"""The filters of every list. An unknown filter or an impossible value is the caller's error.

The query API and its OpenAPI document, the client's keyword arguments, the commands' options and the store's
index all follow from these models. A `...Criteria` model selects items, and its `...Filters` model adds paging.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError, model_validator
from pydantic_core.core_schema import (
    CoreSchema,
    list_schema,
    literal_schema,
    no_info_before_validator_function,
    nullable_schema,
)

from fiscalstream import limits, subjects, tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.models import ATTENTION_REASONS, CLEARANCES, FLAGS, LISTED_STATUSES
from fiscalstream.tffiscal.access_key import from_pasted
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.times import read_time, write_time

MONTH = r"^[0-9]{4}-(0[1-9]|1[0-2])$"


@dataclass(frozen=True)
class OneOf:
    """Like `Literal[...] | None`, for choices that are listed elsewhere."""

    choices: tuple[str, ...]

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        return nullable_schema(literal_schema(list(self.choices)))


class AnyOf(OneOf):
    """One of the choices or several, which a URL separates by commas or gives one by one."""

    def __get_pydantic_core_schema__(self, *_: object) -> CoreSchema:
        several = list_schema(literal_schema(list(self.choices)), min_length=1)
        return nullable_schema(no_info_before_validator_function(_split, several))


def _split(value: object) -> object:
    return list(dict.fromkeys(map(str.strip, value.split(",")))) if isinstance(value, str) else value


@dataclass(frozen=True)
class Indexed:
    """The letter that starts a filter's terms in the store's index.

    Letters are stored, so never change or reuse one. A new one needs a migration that indexes existing rows.
    """

    letter: str


def _time(value: str) -> str:
    # An offset's "+" that was not percent-encoded arrives as a space.
    moment = read_time(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)|(?<=\d{3}) (?=\d\d:\d\d$)", "+", value))
    if moment is None:
        raise ValueError("it must be an ISO 8601 time, such as 2026-12-10T15:00:00Z")
    return write_time(moment)


def _day(value: str) -> str:
    try:
        if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return date.fromisoformat(value).isoformat()
    except ValueError:
        pass
    raise ValueError("it must be a day, written as in 2026-12-31")


Text = Annotated[str, Field(min_length=1, max_length=limits.ID_CHARS)]
# A malformed key is looked up as it is, since a document may show one.
AccessKey = Annotated[Text, AfterValidator(lambda value: from_pasted(value) or value)]
TaxId = Annotated[Text, AfterValidator(tax_ids.parse)]
# The client also takes a datetime, and sends it as text.
Time = Annotated[
    datetime | str, GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[Text, AfterValidator(_time)]))
]
Day = Annotated[date | str, GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[Text, AfterValidator(_day)]))]
Month = Annotated[str, Field(pattern=MONTH)]
Subject = Annotated[str, Field(min_length=1, max_length=limits.SUBJECT_CHARS), AfterValidator(subjects.canonical)]
Seconds = Annotated[float, Field(ge=0, le=limits.WAIT_SECONDS, allow_inf_nan=False)]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @classmethod
    def of(cls, query: Iterable[tuple[str, str]]) -> Self:
        """From a URL's query. Raises BadRequestError."""
        given: dict[str, str] = {}
        for name, value in query:
            marks = cls.model_fields[name].metadata if name in cls.model_fields else []
            if name in given and not any(isinstance(mark, AnyOf) for mark in marks):
                raise BadRequestError(f"{name} is given twice, and takes one value")
            given[name] = f"{given[name]},{value}" if name in given else value
        try:
            return cls.model_validate(given)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = str(error["loc"][0]) if error["loc"] else "the query"
            if error["type"] == "extra_forbidden":
                fix = f"use {', '.join(cls.model_fields)}" if cls.model_fields else "this request takes none"
                raise BadRequestError(f"{name} is not a filter here: {fix}") from None
            raise BadRequestError(f"{name} is not valid: {error['msg'].removeprefix('Value error, ')}") from None

    def given(self) -> dict[str, Any]:
        """The filters that narrow the list, without those that page it."""
        return self.model_dump(exclude_none=True, exclude={"limit", "cursor", "updated_since"})


class Paging(Filters):
    limit: int = Field(100, ge=1, le=1000)
    """The largest number of items in a page."""
    cursor: Annotated[str, Field(min_length=1, max_length=2048)] | None = None
    """The `next` of the previous page."""


class AppFilter(Filters):
    app: Annotated[Text | None, Indexed("g")] = None
    """The TF Fiscal application."""


class IssuerFilters(AppFilter):
    issuer_tax_id: Annotated[TaxId | None, Indexed("j")] = None
    """A CNPJ or CPF, with or without punctuation."""


class DocumentCriteria(IssuerFilters):
    kind: Annotated[str | None, OneOf(tuple(KINDS)), Indexed("h")] = None
    company_id: Annotated[Text | None, Indexed("i")] = None
    """TF Fiscal's empresaId."""
    id: Annotated[Text | None, Indexed("o")] = None
    """The id that the company gave when it issued the document."""
    id_any_case: Text | None = None
    """The same, in any letter case."""
    access_key: Annotated[AccessKey | None, Indexed("q")] = None
    """As pasted: in groups of four, or after a prefix such as NFe. Matches other_keys too."""
    dps_id: Annotated[Text | None, Indexed("r")] = None
    """The id of an NFS-e's declaration (DPS)."""
    status: Annotated[str | Sequence[str] | None, AnyOf(LISTED_STATUSES), Indexed("k")] = None
    """Several may be separated by commas."""
    clearance: Annotated[str | None, OneOf(CLEARANCES), Indexed("l")] = None
    flag: Annotated[str | None, OneOf(FLAGS), Indexed("s")] = None
    month: Annotated[Month | None, Indexed("m")] = None
    """YYYY-MM, the issuer's own month."""
    series: Annotated[Text | None, Indexed("n")] = None
    """With or without leading zeros. Matches other_keys too."""
    number: Annotated[Text | None, Indexed("p")] = None
    """With or without leading zeros. Matches other_keys too."""
    issued_from: Day | None = None
    """YYYY-MM-DD, inclusive: the day of issued_at in Brasília."""
    issued_to: Day | None = None
    """YYYY-MM-DD, inclusive."""
    updated_since: Time | None = None
    """An ISO 8601 time, inclusive; UTC if it has no offset. The list then runs by updated_at, oldest first."""

    @model_validator(mode="after")
    def _days_in_order(self) -> Self:
        if self.issued_from and self.issued_to and str(self.issued_from) > str(self.issued_to):
            raise ValueError("issued_from is later than issued_to")
        return self


class NoticeCriteria(AppFilter):
    event_type: Annotated[Text | None, Indexed("t")] = None
    document_id: Annotated[Text | None, Indexed("u")] = None
    access_key: Annotated[AccessKey | None, Indexed("q")] = None


class DeadLetterCriteria(AppFilter):
    id: Text | None = None
    """The SHA-256 of its body."""
    subject: Subject | None = None
    """A document that its body names."""


class AttentionCriteria(IssuerFilters):
    why: Annotated[str | None, OneOf(ATTENTION_REASONS)] = None
    month: Month | None = None
    """YYYY-MM: the document's month, or else that in which the matter arose."""
    subject: Subject | None = None
    order: Annotated[str | None, OneOf(("oldest", "urgent"))] = None
    """By default the oldest comes first. With urgent, the list runs by reason and then by `due`."""


class ActionCriteria(IssuerFilters):
    subject: Subject | None = None
    """Of a dismissed entry or an expected document."""
    with_undone: bool | None = None
    """Whether to list those that were undone too."""


class DocumentFilters(DocumentCriteria, Paging):
    pass


class NoticeFilters(NoticeCriteria, Paging):
    pass


class DeadLetterFilters(DeadLetterCriteria, Paging):
    pass


class AttentionFilters(AttentionCriteria, Paging):
    pass


class ActionFilters(ActionCriteria, Paging):
    pass


class BookFilters(IssuerFilters, Paging):
    pass


class BookKeyFilters(BookFilters):
    company_id: Text | None = None
    """Of a book that has no issuer."""
    kind: Annotated[str | None, OneOf(tuple(KINDS))] = None
    state: Text | None = None
    """Such as SP, or - for a book that has none."""
    series: Text | None = None
    """Or - for a book that has none."""
    status: Annotated[str | Sequence[str] | None, AnyOf(LISTED_STATUSES)] = None
    """Several may be separated by commas."""
    without_xml: bool = False


class WaitFilters(Filters):
    wait: Seconds = 0
    """Seconds for which to wait for a version above `after`, or for a new event that changes nothing."""
    after: int = Field(0, ge=0)
    """The version that the caller has."""


class ChangeCriteria(IssuerFilters):
    kind: Annotated[str | None, OneOf(tuple(KINDS))] = None


class ChangeFilters(ChangeCriteria, Paging):
    cursor: Annotated[str, Field(min_length=1)] | None = None
    """The `next` of the previous page."""
    start: Literal["earliest", "latest"] = "earliest"
    """Where to begin without a cursor."""
    wait: Seconds = 0
    """Seconds for which to wait, if there is no change yet."""


class KeyInPath(Filters):
    access_key: AccessKey
