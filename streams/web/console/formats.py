"""Values as a reader wants to see them. Only `moment` returns markup."""

import json
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

import orjson
from markupsafe import Markup

from fiscalstream.models import HistoryEntry, Notice
from fiscalstream.tffiscal.access_key import from_pasted
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.times import SAO_PAULO, write_time
from streams.web.console.language import Texts

PAYLOAD_BYTES = 6000

_Carrier = TypeVar("_Carrier", HistoryEntry, Notice)


class Excerpt(NamedTuple):
    text: str
    is_cut: bool


def with_exact_payload(model: type[_Carrier], item: str) -> _Carrier:
    """Parses a list's item, keeping the numbers of its payload as the vendor wrote them."""
    fields = json.loads(item, parse_int=orjson.Fragment, parse_float=orjson.Fragment)
    parsed = model.model_validate_json(orjson.dumps(fields | {"payload": None}))
    return parsed.model_copy(update={"payload": fields["payload"]})


def excerpt(payload: Any) -> Excerpt:
    whole = orjson.dumps(payload, option=orjson.OPT_INDENT_2)
    return Excerpt(whole[:PAYLOAD_BYTES].decode(errors="ignore"), len(whole) > PAYLOAD_BYTES)


def moment(texts: Texts, when: datetime, style: str = "minute") -> Markup:
    """In Brasília time, until the page's script puts it in the reader's zone."""
    shown = texts.time(when.astimezone(SAO_PAULO), style)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(write_time(when), style, shown)


def age(texts: Texts, when: datetime) -> str:
    minutes = int((datetime.now(UTC) - when).total_seconds() // 60)
    if minutes < 1:
        return texts("age.now")
    if minutes < 60:
        return texts("age.minutes", n=minutes)
    return texts("age.hours", n=minutes // 60) if minutes < 48 * 60 else texts("age.days", n=minutes // (24 * 60))


def kind_name(kind: str) -> str:
    return KINDS[kind].tipo if kind in KINDS else kind


def grouped(key: str) -> str:
    """In fours, as a DANFE prints it. A malformed key stays as it is, so that a copy of it can be searched for."""
    return " ".join(re.findall(".{1,4}", key)) if from_pasted(key) == key else key


def is_web_address(text: str) -> bool:
    return re.fullmatch(r"https?://[^\s/\\]\S*", text, re.IGNORECASE | re.ASCII) is not None
