"""From a template to a response. Everything that a template prints is escaped."""

from functools import partial
from typing import Any

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from fiscalstream import tax_ids
from fiscalstream.models import ATTENTION_REASONS, CLEARANCES, FLAGS, LISTED_STATUSES
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from streams.web.access.caller import CALLER
from streams.web.console import formats
from streams.web.console.addresses import url
from streams.web.console.language import LANGUAGES, Texts, language_of


def _environment(texts: Texts) -> Environment:
    environment = Environment(
        loader=PackageLoader("streams.web.console"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        t=texts,
        url=url,
        LANGUAGES=LANGUAGES,
        KINDS=list(KINDS),
        LISTED_STATUSES=LISTED_STATUSES,
        CLEARANCES=CLEARANCES,
        FLAGS=FLAGS,
        ATTENTION_REASONS=ATTENTION_REASONS,
        NOTICE_TYPES=[event.name for event in EVENT_TYPES.values() if event.becomes == "notice"],
    )
    environment.filters.update(
        number=texts.number,
        amount=texts.amount,
        moment=partial(formats.moment, texts),
        age=partial(formats.age, texts),
        month_name=texts.month,
        kind_name=formats.kind_name,
        grouped=formats.grouped,
        tax_id=tax_ids.formatted,
        excerpt=formats.excerpt,
    )
    environment.tests["web_address"] = formats.is_web_address
    return environment


_ENVIRONMENTS = {code: _environment(texts) for code, texts in LANGUAGES.items()}


def render(request: web.Request, template: str, /, *, status: int = 200, **values: Any) -> web.Response:
    common = {"query": dict(request.query), "here": request.raw_path, "reader": request.get(CALLER)}
    page = _ENVIRONMENTS[language_of(request)].get_template(f"{template}.html").render(common | values)
    # A page may quote a request that is not UTF-8.
    return web.Response(status=status, body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")
