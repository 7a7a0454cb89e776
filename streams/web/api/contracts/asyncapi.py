"""The topics that others may read, as AsyncAPI 3."""

from fiscalstream.kafka.records import CLOUD_EVENT
from fiscalstream.kafka.topics import Topics
from fiscalstream.models import NoticeEvent, StatusEvent
from streams.web.api.contracts.schemas import VERSION, Json, components, reference

_TOPICS = Topics.under("{prefix}")
_ABOUT = """\
Skip a record with a null value, and ignore fields, flags, statuses and event types that you do not know.
A record may appear again, with the same id and the same bytes. Nothing expires, so a reader that starts
from the earliest offset learns the current state of everything."""
_DEAD_LETTER_HEADERS = {
    "app": "The application that it was sent to.",
    "event-type": "As TF Fiscal's header gave it.",
    "event-id": "As TF Fiscal's header gave it.",
    "delivery-id": "As TF Fiscal's header gave it.",
    "timestamp": "As TF Fiscal's header gave it.",
    "signature": "As TF Fiscal's header gave it.",
    "origin": "webhook or import.",
    "received-at": "An ISO 8601 time in UTC.",
    "reason": "Why it could not be used.",
    "partition": "Where it stands in the deliveries topic.",
    "offset": "Where it stands in the deliveries topic.",
}


def document() -> Json:
    channels = {
        "status": _channel(
            _TOPICS.status,
            "One record for each change of a document. A subject's versions first appear in order: "
            "skip those not above the last that you applied, and you get each change exactly once.",
            "The subject.",
            _cloud_event(StatusEvent),
        ),
        "notices": _channel(
            _TOPICS.notices,
            "Events that are no fact of one of the company's documents.",
            "app/event id, which is also the CloudEvent's id.",
            _cloud_event(NoticeEvent),
        ),
        "deadLetters": _channel(
            _TOPICS.dead_letters,
            "Authentic deliveries that could not be used.",
            "As it came.",
            _dead_letter(),
        ),
    }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Fiscalstream's topics", "version": VERSION, "description": _ABOUT},
        "servers": {
            "kafka": {
                "host": "{bootstrap}",
                "protocol": "kafka",
                "variables": {
                    "bootstrap": {"default": "localhost:9092", "description": "FISCALSTREAM_KAFKA_BOOTSTRAP"}
                },
            }
        },
        "channels": channels,
        "operations": {name: {"action": "send", "channel": {"$ref": f"#/channels/{name}"}} for name in channels},
        "components": {"schemas": components(StatusEvent, NoticeEvent)},
    }


def _channel(topic: str, about: str, key: str, message: Json) -> Json:
    binding = {"key": {"type": "string", "description": key}, "bindingVersion": "0.5.0"}
    return {
        "address": topic,
        "description": about,
        "parameters": {"prefix": {"default": "fiscalstream", "description": "FISCALSTREAM_TOPIC_PREFIX"}},
        "messages": {message["name"]: message | {"bindings": {"kafka": binding}}},
    }


def _cloud_event(model: type[StatusEvent | NoticeEvent]) -> Json:
    headers = {name: {"type": "string", "const": value.decode()} for name, value in CLOUD_EVENT}
    return {
        "name": model.__name__,
        "contentType": headers["content-type"]["const"],
        "headers": {"type": "object", "properties": headers, "required": list(headers)},
        "payload": reference(model),
    }


def _dead_letter() -> Json:
    headers = {
        f"fiscalstream-{name}": {"type": "string", "description": about} for name, about in _DEAD_LETTER_HEADERS.items()
    }
    return {
        "name": "DeadLetter",
        "contentType": "application/octet-stream",
        "headers": {"type": "object", "properties": headers, "required": ["fiscalstream-reason"]},
        "payload": {"type": "string", "format": "binary", "description": "The body, byte for byte."},
    }
