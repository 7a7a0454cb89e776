"""Values as a reader wants to see them. Only `moment` returns markup."""

import json
import re
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple, TypeVar

import orjson
from markupsafe import Markup

from fiscalstream.models import HistoryEntry, Notice
from fiscalstream.tffiscal.access_key import from_pasted
from fiscalstream.tffiscal.catalogue import KINDS
from fiscalstream.tffiscal.values import Why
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


def moment(texts: Texts, when: datetime | str, style: str = "minute") -> Markup:
    """In Brasília time, until the page's script puts it in the reader's zone."""
    when = datetime.fromisoformat(when) if isinstance(when, str) else when
    shown = texts.time(when.astimezone(SAO_PAULO), style)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(write_time(when), style, shown)


def day(texts: Texts, when: datetime) -> str:
    """In Brasília, wherever the reader is."""
    return texts.time(when.astimezone(SAO_PAULO), "day")


def age(texts: Texts, when: datetime) -> str:
    return _span(texts, "age", datetime.now(UTC) - when)


def time_left(texts: Texts, until: datetime) -> str:
    return _span(texts, "left", until - datetime.now(UTC))


def _span(texts: Texts, group: str, span: timedelta) -> str:
    minutes = int(span.total_seconds() // 60)
    if minutes < 1:
        return texts(f"{group}.now")
    if minutes < 60:
        return texts(f"{group}.minutes", n=minutes)
    hours = minutes // 60
    return texts(f"{group}.hours", n=hours) if hours < 48 else texts(f"{group}.days", n=hours // 24)


def remedy(reason: str) -> str:
    """What can work for a dead letter, as the name of a text of the group `remedy`. A replay reads the same body."""
    if reason in (Why.UNSUPPORTED_VERSION, Why.UNKNOWN_KIND, Why.UNKNOWN_STATUS, Why.UNKNOWN_VERDICT):
        return "upgrade"
    if reason in (Why.TOO_MANY_EVENTS, Why.TOO_MANY_KEYS, Why.TOO_LARGE):
        return "limit"
    return "fault" if reason == Why.INTERNAL_ERROR else "import"


def kind_name(kind: str) -> str:
    return KINDS[kind].tipo if kind in KINDS else kind


def grouped(key: str) -> str:
    """In fours, as a DANFE prints it. A malformed key stays as it is, so that a copy of it can be searched for."""
    return " ".join(re.findall(".{1,4}", key)) if from_pasted(key) == key else key


def words(payload: Any, field: str) -> str:
    """The text, or the list of texts, that a payload has in a field. Empty for anything else."""
    value = payload.get(field) if isinstance(payload, dict) else None
    return ", ".join(one for one in (value if isinstance(value, list) else [value]) if isinstance(one, str))


def is_web_address(text: str) -> bool:
    return re.fullmatch(r"https?://[^\s/\\]\S*", text, re.IGNORECASE | re.ASCII) is not None
