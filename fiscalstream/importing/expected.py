"""One entry of the ERP's list, as a document to expect."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from fiscalstream import limits
from fiscalstream.errors import BadRequestError
from fiscalstream.importing.spreadsheets import damage_to, may_be_rounded
from fiscalstream.tffiscal.catalogue import KINDS, kind_named
from fiscalstream.times import SAO_PAULO, read_time, write_time

Entry = dict[str, str]
"""The fields of `POST /v1/expected`."""

_AS_TEXT = "export the list again, with that column as text"
_is_nothing = re.compile(r"|-+|null|none|nan|n/?[ad]|undefined|\\N", re.IGNORECASE).fullmatch
_is_total = re.compile(r"(?:sub-?|grand )?tota(?:l|is)(?:[ :].*)?", re.IGNORECASE).fullmatch
_is_punctuated_tax_id = re.compile(r"\w\w\.\w{3}\.\w{3}/\w{4}-\d\d|\d{3}\.\d{3}\.\d{3}-\d\d").fullmatch
_with_slashes = re.compile(r"(\d\d?)/(\d\d?)/(\d{4})(?:,? +(\d\d?)(:\d\d(?::\d\d)?))?").fullmatch


@dataclass
class EntryReader:
    app_named: Callable[[str | None], str]
    """Raises BadRequestError for an unknown app, or for none where there is a choice."""
    defaults: Mapping[str, str | None] = field(default_factory=dict)
    """By field, for an entry that lacks it."""
    id_pattern: re.Pattern[str] | None = None
    """What every id looks like. One that matches is never taken for a spreadsheet's damage."""
    is_day_first: bool = False
    """Whether the day comes first in this list's dates. A date such as 31/12/2026 also shows that."""
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    _doubtful_date: str | None = field(default=None, init=False)

    def read(self, given: Mapping[str, str]) -> Entry:
        """Raises BadRequestError with what is wrong, worded to follow "line 7"."""
        has = {name: value for name, value in self.defaults.items() if value}
        has |= {name: value for name, value in given.items() if not _is_nothing(value)}
        entry = {"id": self._id(_required(has, "id")), "company_id": _company(_required(has, "company_id"))}
        if (kind := kind_named(_required(has, "kind"))) is None:
            raise BadRequestError(f"has the unknown kind `{has['kind']}`: use one of {', '.join(KINDS)}")
        try:
            entry |= {"kind": kind.name, "app": self.app_named(has.get("app"))}
        except BadRequestError as error:
            which = f"the app `{has['app']}`" if "app" in has else "no app"
            raise BadRequestError(f"has {which} ({error})") from None
        if "submitted_at" in has:
            entry["submitted_at"] = self._time(_required(has, "submitted_at"))
        return entry

    def finish(self) -> None:
        """Raises BadRequestError, worded to follow the file's name, if the dates may have been misread."""
        if self._doubtful_date and not self.is_day_first:
            raise BadRequestError(
                f"has the date `{self._doubtful_date}`, and none that shows whether the day comes first: "
                "give --day-first if it does, or write dates as 2026-12-31"
            )

    def _id(self, text: str) -> str:
        if self.id_pattern:
            if not self.id_pattern.fullmatch(text):
                raise BadRequestError(f"has the id `{text}`, which does not match --id-pattern: correct either")
        elif damage := damage_to(text) or ("rounded" if may_be_rounded(text) else None):
            raise BadRequestError(
                f"has the id `{text}`, which a spreadsheet seems to have {damage}: {_AS_TEXT}. "
                "If the id is right, give --id-pattern"
            )
        elif _is_total(text):
            raise BadRequestError(f"has the id `{text}`, so it is a total and no document: remove it")
        return text

    def _time(self, text: str) -> str:
        iso = text
        if written := _with_slashes(text):
            day, month, year, hour, rest = written.groups()
            self.is_day_first |= int(day) > 12
            if int(day) != int(month):
                self._doubtful_date = self._doubtful_date or text
            iso = f"{year}-{month:0>2}-{day:0>2}T{hour or 0:0>2}{rest or ':00'}"
        if read_time(iso) is None:
            raise BadRequestError(f"has the unreadable time `{text}`: write 2026-12-31T15:00 or 31/12/2026 15:00")
        moment = datetime.fromisoformat(iso)
        moment = moment.replace(tzinfo=moment.tzinfo or SAO_PAULO).astimezone(UTC)
        if moment > self.now + timedelta(seconds=limits.CLOCK_SKEW_SECONDS):
            raise BadRequestError(
                f"has the time `{text}`, which is still to come: put the day before the month, "
                "and add the offset if it is not Brasília time"
            )
        return write_time(moment)


def _required(entry: Mapping[str, str], name: str) -> str:
    if name not in entry:
        raise BadRequestError(f"has no {name}: add it" + ("" if name == "id" else f", or give {option_for(name)}"))
    text = entry[name]
    if len(text) > limits.ID_CHARS:
        raise BadRequestError(f"has over {limits.ID_CHARS} characters in its {name}: correct it")
    if re.search("[\udc80-\udcff\ufffd]", text):
        raise BadRequestError("is not UTF-8: save the file as UTF-8, which Excel calls CSV UTF-8")
    if not text.isprintable():
        raise BadRequestError(f"has an invisible character in its {name} `{text}`: remove it")
    return text


def option_for(name: str) -> str:
    return "--" + name.replace("_", "-")


def _company(text: str) -> str:
    if damage := damage_to(text):
        raise BadRequestError(f"has the company_id `{text}`, which a spreadsheet seems to have {damage}: {_AS_TEXT}")
    if _is_punctuated_tax_id(text):
        raise BadRequestError("has a tax id as its company_id: give TF Fiscal's empresaId")
    return text
