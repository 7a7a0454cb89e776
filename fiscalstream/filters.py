"""What each list may be asked. An unknown filter or an impossible value is the caller's error."""

import re
from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, GetPydanticSchema, ValidationError
from pydantic_core.core_schema import literal_schema

from fiscalstream import limits, tax_ids
from fiscalstream.errors import BadRequestError
from fiscalstream.models import ATTENTION_REASONS, FLAGS, STATUSES
from fiscalstream.tffiscal.access_key import from_pasted
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.times import read_time, write_time

MONTH = r"^[0-9]{4}-(0[1-9]|1[0-2])$"


def _choice(choices: Iterable[str]) -> GetPydanticSchema:
    """Like Literal, for choices that stand in a list elsewhere."""
    schema = literal_schema(list(choices))
    return GetPydanticSchema(lambda *_: schema)


def _time(value: str) -> str:
    # An offset's "+" that was not percent-encoded arrives as a space.
    moment = read_time(re.sub(r"(?<=:\d\d) (?=\d\d:?\d\d$)|(?<=\d{3}) (?=\d\d:\d\d$)", "+", value))
    if moment is None:
        raise ValueError("it must be an ISO 8601 time, such as 2026-12-10T15:00:00Z")
    return write_time(moment)


Text = Annotated[str, Field(min_length=1, max_length=limits.ID_CHARS)]
# A malformed key is looked up as it is, since a document may show one.
AccessKey = Annotated[Text, AfterValidator(lambda value: from_pasted(value) or value)]
TaxId = Annotated[Text, AfterValidator(tax_ids.parse)]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)

    @classmethod
    def of(cls, query: Iterable[tuple[str, str]]) -> Self:
        """From a URL's query. Raises BadRequestError."""
        given: dict[str, str] = {}
        for name, value in query:
            if name in given:
                raise BadRequestError(f"{name} is given twice: each filter takes one value")
            given[name] = value
        try:
            return cls.model_validate(given)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = ".".join(map(str, error["loc"])) or "the query"
            if error["type"] == "extra_forbidden":
                fix = f"use {', '.join(cls.model_fields)}" if cls.model_fields else "this request takes none"
                raise BadRequestError(f"{name} is not a filter here: {fix}") from None
            raise BadRequestError(f"{name} is not valid: {error['msg'].removeprefix('Value error, ')}") from None

    def given(self) -> dict[str, str]:
        """The filters that narrow the list, without those that page it."""
        return self.model_dump(exclude_none=True, exclude={"limit", "cursor", "updated_since"})


class Paging(Filters):
    limit: int = Field(100, ge=1, le=1000)
    """The most items of a page."""
    cursor: Annotated[str, Field(min_length=1, max_length=2048)] | None = None
    """The `next` of the page before."""


class DocumentFilters(Paging):
    app: Text | None = None
    kind: Annotated[str, _choice(KINDS)] | None = None
    company_id: Text | None = None
    """TF Fiscal's empresaId."""
    issuer_tax_id: TaxId | None = None
    """A CNPJ or CPF, with or without punctuation."""
    id: Text | None = None
    """The id that the company gave when it issued the document."""
    access_key: AccessKey | None = None
    """As pasted: in groups of four, or after a prefix such as NFe. Matches other_keys too."""
    dps_id: Text | None = None
    status: Annotated[str, _choice(status for status in STATUSES if status != "merged")] | None = None
    clearance: Annotated[str, _choice(("release", "hold"))] | None = None
    flag: Annotated[str, _choice(FLAGS)] | None = None
    month: Annotated[str, Field(pattern=MONTH)] | None = None
    series: Text | None = None
    number: Text | None = None
    """Like series, with or without leading zeros. Matches other_keys too."""
    updated_since: Annotated[Text, AfterValidator(_time)] | None = None
    """An ISO 8601 time, inclusive. With it the list runs by updated_at, oldest first."""


class NoticeFilters(Paging):
    app: Text | None = None
    event_type: Text | None = None
    document_id: Text | None = None
    access_key: AccessKey | None = None


class DeadLetterFilters(Paging):
    app: Text | None = None
    id: Text | None = None
    """The SHA-256 of its body."""


class InPath(Filters):
    access_key: AccessKey


class AppFilter(Filters):
    app: Text | None = None


class IssuerFilters(AppFilter):
    issuer_tax_id: TaxId | None = None
    """A CNPJ or CPF, with or without punctuation."""


class BookFilters(IssuerFilters, Paging):
    pass


class AttentionFilters(BookFilters):
    why: Annotated[str, _choice(ATTENTION_REASONS)] | None = None
