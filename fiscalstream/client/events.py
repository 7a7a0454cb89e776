"""Reading a CloudEvent, from a topic or from the API, that a later release may have written."""

from contextlib import suppress
from typing import Any, get_args

import orjson
from pydantic import ValidationError

from fiscalstream.errors import NeedsOperatorError
from fiscalstream.models import NoticeEvent, StatusEvent


def data_of(model: type[StatusEvent] | type[NoticeEvent], value: bytes | None, where: str) -> Any:
    """The event's `data`, or None for a tombstone or a type that is not the model's."""
    try:
        return model.model_validate_json(value).data if value else None
    except ValidationError:
        with suppress(orjson.JSONDecodeError):
            event = orjson.loads(value or b"")
            if isinstance(event, dict) and event.get("type") in get_args(model.model_fields["type"].annotation):
                raise NeedsOperatorError(
                    f"{where} cannot be read, and skipping it would lose an event: upgrade the fiscalstream package"
                ) from None
        return None
