"""Changing who stamps a topic's records, and no other setting of the topic."""

from typing import Any, Literal

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DescribeConfigsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Int16, Int32, Schema, String

from fiscalstream.errors import TryAgainError
from fiscalstream.kafka.raw_client import retried

SETTING = "message.timestamp.type"
_TOPIC, _SET = ConfigResourceType.TOPIC.value, 0


async def set_timestamp_type(admin: Any, topic: str, value: Literal["CreateTime", "LogAppendTime"]) -> None:
    """On return every broker knows of it. Raises Kafka's error if it refuses."""
    ((code, *_),) = (await admin._send_request(_Alter(topic, value))).resources
    if code:
        raise errors.for_code(code)(topic)

    async def has_spread() -> None:
        for broker in (await admin.describe_cluster())["brokers"]:
            answer = await admin._send_request(DescribeConfigsRequest([(_TOPIC, topic, [SETTING])]), broker["node_id"])
            if [entry[1] for entry in answer.resources[0][4]] != [value]:
                raise TryAgainError(f"a broker has yet to learn of {SETTING}={value} on {topic}")

    await retried(has_spread)


# Kafka's IncrementalAlterConfigs. aiokafka has only the older request, which resets every setting that it leaves out.
_TEXT = String("utf-8")


class _AlterResponse(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 44, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("resources", Array(("error_code", Int16), ("error_message", _TEXT), ("type", Int8), ("name", _TEXT))),
    )


class _AlterRequest(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 44, 0, _AlterResponse
    _CONFIGS = Array(("name", _TEXT), ("operation", Int8), ("value", _TEXT))
    SCHEMA = Schema(
        ("resources", Array(("type", Int8), ("name", _TEXT), ("configs", _CONFIGS))), ("validate_only", Boolean)
    )


class _Alter(Request[_AlterRequest]):  # type: ignore[misc]
    API_KEY = 44

    def __init__(self, topic: str, value: str) -> None:
        self._resource = _TOPIC, topic, [(SETTING, _SET, value)]

    def build(self, _: object) -> _AlterRequest:
        return _AlterRequest([self._resource], False)
