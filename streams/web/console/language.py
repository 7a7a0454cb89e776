"""The two languages' texts, and which of them a reader gets."""

import re
import tomllib
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aiohttp import web

from streams.web.console.addresses import ROOT, redirect

if TYPE_CHECKING:
    from babel import Locale

routes = web.RouteTableDef()
_COOKIE = "fiscalstream_language"
_YEAR = 365 * 24 * 3600


class Texts:
    """Called with a dotted name such as `nav.month`. What it returns is plain text, which a template escapes."""

    def __init__(self, code: str) -> None:
        source = Path(__file__).with_name("texts") / f"{code}.toml"
        self.code, self.all = code, dict(_flattened(tomllib.loads(source.read_text("utf-8"))))

    def __call__(self, name: str, /, **values: object) -> str:
        return self.all[name].format(**values)

    @cached_property
    def _locale(self) -> "Locale":
        """Babel is imported on first use: it takes about 7 MiB, which a worker that shows no page can save."""
        from babel import Locale

        return Locale.parse(self("format.locale"), sep="-")

    def count(self, name: str, n: int) -> str:
        """A text in the plural form for `n`. Zero is plural, although CLDR makes it singular in Portuguese."""
        form = f"{name}.{self._locale.plural_form(n)}"
        return self(form if n and form in self.all else f"{name}.other", n=self.number(n))

    def number(self, n: int) -> str:
        from babel.numbers import format_decimal

        return format_decimal(n, locale=self._locale)

    def amount(self, amount: str | Decimal) -> str:
        """In reais."""
        from babel.numbers import format_currency

        return format_currency(Decimal(amount), "BRL", locale=self._locale)

    def time(self, when: datetime, style: str) -> str:
        """In the time zone of `when`, by the CLDR pattern `format.<style>`."""
        from babel.dates import format_datetime

        return format_datetime(when, self(f"format.{style}"), locale=self._locale)

    def month(self, month: str) -> str:
        """From YYYY-MM."""
        year, number = month.split("-")
        return self("format.month", name=self._locale.months["stand-alone"]["wide"][int(number)].title(), year=year)

    def of(self, group: str, code: str, part: str = "name") -> str:
        """A code that the vendor or a later release added has no text, so the code itself is shown as its name."""
        return self.all.get(f"{group}.{code}.{part}", code if part == "name" else "")


def _flattened(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in table.items():
        yield from _flattened(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


LANGUAGES = {code: Texts(code) for code in ("en", "pt")}


def language_of(request: web.Request) -> str:
    """The reader's choice, or else the first that the browser lists, or else English."""
    listed = re.findall(r"(?:^|,)\s*([a-z]+)", request.headers.get("Accept-Language", "").lower())
    return next((code for code in (request.cookies.get(_COOKIE), *listed) if code in LANGUAGES), "en")


@routes.get("/language", name="language")
async def switch(request: web.Request) -> web.Response:
    response = redirect(request.query.get("next", ROOT))
    if (code := request.query.get("to")) in LANGUAGES:
        response.set_cookie(_COOKIE, code, max_age=_YEAR, path=ROOT, httponly=True, samesite="Lax")
    return response
