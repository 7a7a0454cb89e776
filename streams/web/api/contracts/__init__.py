"""The contracts for other languages, made from the models and the filters.

A worker serves them, and `python -m streams.web.api.contracts` writes the copies under contracts/.
"""

from functools import cache

import orjson

from fiscalstream.models import Document, NoticeEvent, StatusEvent
from streams.web.api.contracts import asyncapi, openapi, schemas


@cache
def files() -> dict[str, bytes]:
    """By path, which is the same under contracts/ and under a worker's URL."""
    contracts = {
        "openapi.json": openapi.document(),
        "asyncapi.json": asyncapi.document(),
        "schemas/status-event.json": schemas.standalone(StatusEvent),
        "schemas/notice-event.json": schemas.standalone(NoticeEvent),
        "schemas/document.json": schemas.standalone(Document),
    }
    style = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
    return {path: orjson.dumps(contract, option=style) for path, contract in contracts.items()}
