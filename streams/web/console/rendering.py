"""From a template to a response. Everything that a template prints is escaped."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from aiohttp import web
from jinja2 import Environment, PackageLoader, StrictUndefined

from fiscalstream import limits, subjects, tax_ids
from fiscalstream.models import ATTENTION_REASONS, CLEARANCES, FLAGS, LISTED_STATUSES
from fiscalstream.tffiscal.catalogue import EVENT_TYPES, KINDS
from streams.web.access.caller import CALLER
from streams.web.console import formats, forms
from streams.web.console.addresses import from_the_start, neighbours, ours, url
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
        from_the_start=from_the_start,
        neighbours=neighbours,
        NOTE_CHARS=limits.NOTE_CHARS,
        ACTION_LISTS=("dismissals", "voids", "expected"),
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
        time_left=partial(formats.time_left, texts),
        day=partial(formats.day, texts),
        status_name=partial(texts.of, "status"),
        subject=subjects.parse,
        remedy=formats.remedy,
        words=formats.words,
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
    """`typed` is what the page's fields hold, and `wrong` their problems."""
    reader, is_get = request.get(CALLER), request.method == "GET"
    query = {name: value for name, value in request.query.items() if name not in ("as", "done")}
    here = request.rel_url.without_query_params("as", "done").raw_path_qs
    if not is_get and "typed" in values:
        here = ours(values["typed"].get("next", ""))
    common = {
        "query": query,
        "typed": query,
        "wrong": {},
        "names": {},
        "here": here,
        "now": datetime.now(UTC),
        "done": request.query.get("done"),
        "reader": reader,
        "can_act": reader and reader.has_role("operator"),
        "form_fields": reader and forms.hidden_fields(request),
        "is_get": is_get,
        "is_live": reader and is_get and status == 200,
    }
    page = _ENVIRONMENTS[language_of(request)].get_template(f"{template}.html").render(common | values)
    # A page may quote a request that is not UTF-8.
    return web.Response(status=status, body=page.encode(errors="replace"), content_type="text/html", charset="utf-8")
